"""Which part of a voice's rendering loses naturalness: its spectral envelope, or the fine structure under that.

usage: python benchmarks/swap.py VOICE DATASET OUT

OUT/recordings gets passages of the DATASET's held-out clips. Score each other folder as a conversion of those:

ours            the recording through the voice, at its own pitch
true-envelope   ours, filtered to the recording's envelope
our-envelope    the recording, filtered to our envelope
true-magnitude  the recording's magnitudes, with a phase by Griffin-Lim that starts from ours

An envelope is the power in windows of 32 ms, smoothed over 375 Hz and 24 ms.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from neighbours import passages
from scipy import ndimage
from torch import Tensor

import menura
from menura.audio.level import limit_peak
from menura.audio.sound import Sound
from menura.audio.write import write_sound

RATE, FFT, HOP, ROUNDS = 16_000, 512, 128, 32
WINDOW = torch.hann_window(FFT)


def spectrum(audio: Tensor) -> Tensor:
    return torch.stft(audio, FFT, HOP, window=WINDOW, return_complex=True)


def envelope(spectra: Tensor) -> Tensor:
    shape = np.outer(np.hanning(25), np.hanning(7))
    return torch.from_numpy(ndimage.convolve(spectra.abs().square().numpy(), shape / shape.sum()) + 1e-10).sqrt()


def swapped(recording: Tensor, rendering: Tensor) -> dict[str, Tensor]:
    def audio(spectra: Tensor) -> Tensor:
        return torch.istft(spectra, FFT, HOP, window=WINDOW, length=len(recording))

    true, ours, rebuilt = spectrum(recording), spectrum(rendering), rendering
    for _ in range(ROUNDS):
        rebuilt = audio(torch.polar(true.abs(), spectrum(rebuilt).angle()))
    ratio = envelope(true) / envelope(ours)
    parts = {"true-envelope": audio(ours * ratio), "our-envelope": audio(true / ratio), "true-magnitude": rebuilt}
    return {"recordings": recording, "ours": rendering} | parts


def main(voice_path: Path, dataset: Path, out: Path) -> None:
    voice = menura.load_voice(voice_path)
    for name, recording in enumerate(passages(menura.Dataset.open(dataset), RATE)):
        rendering = menura.convert(voice, recording, RATE, output_rate="input", auto_shift="off")[0]
        for kind, samples in swapped(torch.tensor(recording), torch.tensor(rendering)).items():
            write_sound(out / kind / f"{name}.wav", Sound(limit_peak(samples.numpy())[None], RATE))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 4 else sys.exit(__doc__)
