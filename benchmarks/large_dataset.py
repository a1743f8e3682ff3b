"""Whether a quick step is as fast on ten times the data, and what the feature cache then holds.

usage: python benchmarks/large_dataset.py DATASET

The larger dataset is ten copies of each clip and of its features, under new names. Steps on the two take turns.
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import menura
from menura.core.local_host import LocalHost
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.settings import Request
from menura.training.step_runner import StepRunner

COPIES, STEPS = 10, 60


def ready(dataset: menura.Dataset):
    host = LocalHost("cpu")
    recipe = build_recipe(host, dataset, make_plan(host, dataset, Request.of({"recipe": "quick"})))
    recipe.load_data(dry_run=False)
    return recipe


def enlarged(dataset: menura.Dataset, folder: Path) -> menura.Dataset:
    for pattern in ("clips/*.wav", "features/content-*/*", "features/fcpe-*/*"):
        for file in dataset.folder.glob(pattern):
            place = folder / file.parent.relative_to(dataset.folder)
            place.mkdir(parents=True, exist_ok=True)
            for copy in range(COPIES):
                shutil.copy(file, place / f"{copy}{file.name}")
    recordings = [
        replace(recording, clips=tuple(replace(clip, id=f"{copy}{clip.id}") for clip in recording.clips))
        for copy in range(COPIES)
        for recording in dataset.recordings
    ]
    return menura.Dataset.of(folder, recordings)


def main(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        recipes = [ready(dataset := menura.Dataset.open(Path(path))), ready(enlarged(dataset, Path(folder)))]
        steppers, seconds = list(map(StepRunner, recipes)), ([], [])
        for number in range(STEPS):
            for runner, spent in zip(steppers, seconds, strict=True):
                started = time.perf_counter()
                runner.run(number, 0.5)
                spent.append(time.perf_counter() - started)
    for recipe, spent in zip(recipes, seconds, strict=True):
        held = {"hours": recipe.dataset.seconds(False) / 3600, "cache_mib": recipe._features.bytes_held >> 20}
        print(json.dumps(held | {"median_step_seconds": statistics.median(spent)}))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
