"""Whether a quick step is as fast on ten times the data, and what the feature cache then holds.

usage: python benchmarks/large_dataset.py DATASET

The larger dataset is ten copies of each clip and of its features, under new names. Steps on the two take turns.
The files have just been written, so the system's own cache probably serves them.
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import soundfile

import menura
from menura.core.files import write_bytes
from menura.core.local_host import LocalHost
from menura.dataset.store import Clip, clip_path, store_clip
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.settings import Request
from menura.training.step_runner import StepRunner
from menura.training.voice_recipe import VoiceRecipe

COPIES, STEPS = 10, 60


def ready(dataset: menura.Dataset) -> VoiceRecipe:
    host = LocalHost("cpu")
    recipe = build_recipe(host, dataset, make_plan(host, dataset, Request.of({"recipe": "quick"})))
    assert isinstance(recipe, VoiceRecipe)
    recipe.load_data(dry_run=False)
    return recipe


def enlarged(dataset: menura.Dataset, folder: Path) -> menura.Dataset:
    extractors = [place for pattern in ("content-*", "fcpe-*") for place in dataset.folder.glob(f"features/{pattern}")]

    def copied(clip: Clip, number: int) -> Clip:
        """A clip is named after its bytes, so each copy has a last sample of its own."""
        samples, rate = soundfile.read(clip_path(dataset.folder, clip), dtype="float32")
        samples[-1] = number / 1000
        copy = store_clip(folder, samples, rate, clip.start, clip.held_out)
        for place in extractors:
            if (features := place / f"{clip.id}.safetensors").is_file():
                write_bytes(folder / "features" / place.name / f"{copy.id}.safetensors", features.read_bytes())
        return copy

    recordings = [
        replace(recording, clips=tuple(copied(clip, number) for clip in recording.clips))
        for number in range(COPIES)
        for recording in dataset.recordings
    ]
    return menura.Dataset.of(folder, recordings)


def main(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        recipes = [ready(dataset := menura.Dataset.open(Path(path))), ready(enlarged(dataset, Path(folder)))]
        runners = list(map(StepRunner, recipes))
        seconds: list[list[float]] = [[], []]
        for number in range(STEPS):
            for runner, spent in zip(runners, seconds, strict=True):
                started = time.perf_counter()
                runner.run(number, 0.5)
                spent.append(time.perf_counter() - started)
    for recipe, spent in zip(recipes, seconds, strict=True):
        held = {"hours": recipe.dataset.seconds(False) / 3600, "cache_mib": recipe._features.bytes_held >> 20}
        print(json.dumps(held | {"median_step_seconds": statistics.median(spent)}))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 and sys.argv[1] != "--help" else sys.exit(__doc__)
