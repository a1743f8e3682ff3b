"""Does a trained rvc run know more than the average spectrum, and does it use its content input?

usage: python benchmarks/rvc_learning.py DATASET RUN

Prints mean |ln mel − ln mel| over all of the held-out audio, for:

  model             content and pitch through the prior, the inverse flow and the decoder
  shuffled_content  the same with each window's content frames in random order
  average_spectrum  the training audio's mean log-mel, moved in each frame to the level that fits it best

Bands above the recordings' bandwidth are nearly constant, so the average spectrum is not moved there,
and each figure is also given without them.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import librosa
import torch

import menura
from menura.audio.spectra import LogMel
from menura.core.local_host import LocalHost
from menura.families.rvc.layout import SPECTRA
from menura.families.rvc.recipe import RvcRecipe
from menura.nn.synthesizer import gaussian_noise
from menura.training.run import Run

WINDOW_FRAMES = 200


@torch.no_grad()
def measure(dataset: menura.Dataset, run: Run) -> dict[str, object]:
    recipe = RvcRecipe(LocalHost("cpu"), dataset, run.plan)
    recipe.load_data(dry_run=False)
    synthesizer = menura.load_voice(run.result).network
    spectrum = SPECTRA[recipe.rate]
    log_mel = LogMel(spectrum)
    upper_edges = librosa.mel_frequencies(spectrum.bands + 2, fmax=recipe.rate / 2)[2:]
    in_band = torch.from_numpy(upper_edges <= dataset.bandwidth)[:, None]
    training = [torch.from_numpy(dataset.read(clip, recipe.rate))[None] for clip in dataset.clips(held_out=False)]
    average = torch.cat([log_mel(audio)[0] for audio in training], dim=1).mean(1, keepdim=True)

    random = torch.Generator().manual_seed(0)
    noise = gaussian_noise(random)
    sequence = recipe.held_out_sequence
    errors: dict[str, list[torch.Tensor]] = {"model": [], "shuffled_content": [], "average_spectrum": []}
    for start in sequence.spread_starts(WINDOW_FRAMES, sequence.frames):
        batch = recipe.batch(sequence, [start], WINDOW_FRAMES)
        real = log_mel(batch.audio)[0]
        shuffled = batch.frames.content[:, torch.randperm(WINDOW_FRAMES, generator=random)]
        # The median is the offset with the least absolute error.
        level = (real - average)[in_band[:, 0]].median(0).values
        guesses = {
            "model": log_mel(synthesizer(batch.frames, noise))[0],
            "shuffled_content": log_mel(synthesizer(replace(batch.frames, content=shuffled), noise))[0],
            "average_spectrum": average + level * in_band,
        }
        for name, guess in guesses.items():
            errors[name].append((guess - real).abs())
    joined = {name: torch.cat(parts, dim=1) for name, parts in errors.items()}
    return {
        "steps": run.finished and run.finished.step,
        "all_bands": {name: round(float(error.mean()), 3) for name, error in joined.items()},
        "within_bandwidth": {name: round(float(error[in_band[:, 0]].mean()), 3) for name, error in joined.items()},
    }


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(measure(menura.Dataset.open(Path(sys.argv[1])), Run.open(Path(sys.argv[2])))))
