"""Which part of a voice's rendering loses naturalness: its spectral envelope, or the fine structure under that."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import menura
from menura.audio.level import limit_peak

from ..audio import RATE, write

FFT, HOP, ROUNDS = 512, 128, 32
PASSAGE_SECONDS = 6
NARROWED = 0.6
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


def monotone(voice: menura.Voice, recording: np.ndarray) -> np.ndarray:
    track = menura.pitch(recording, RATE, tracker=voice.info.inputs.tracker)
    median = np.median(track.f0[track.f0 > 0])
    narrowed = replace(track, f0=median * (track.f0 / median) ** NARROWED)
    return menura.convert(voice, recording, RATE, pitch_track=narrowed, output_rate="input", auto_shift="off")[0]


def passages(dataset: menura.Dataset) -> list[np.ndarray]:
    """Held-out clips, joined: a word or two says too little about its speaker."""
    found: list[np.ndarray] = []
    for clip in dataset.clips(held_out=True):
        audio = dataset.read(clip, RATE)
        if found and len(found[-1]) < PASSAGE_SECONDS * RATE:
            audio = np.concatenate([found.pop(), audio])
        found.append(audio)
    return found


def swap(voice: Path, dataset: Path, out: Path, through: Path | None = None) -> None:
    """Swap parts between the DATASET's held-out recordings and their rendering by its voice.

    Give `voice score` OUT/recordings as the sources, and each other folder as their conversion. An envelope is the
    power in windows of 32 ms, smoothed over 375 Hz and 24 ms.

    \b
    ours            The recording through the voice, at its own pitch
    true-envelope   Ours, filtered to the recording's envelope
    our-envelope    The recording, filtered to our envelope
    true-magnitude  The recording's magnitudes, with a phase by Griffin-Lim that starts from ours
    monotone        Ours, with the pitch's departures from its median at 0.6 of their size, in semitones
    round-trip      The recording in the voice of --through, and that through the voice: another timbre, the same accent
    """
    loaded = menura.load_voice(voice)
    for number, recording in enumerate(passages(menura.Dataset.open(dataset))):
        rendering = menura.convert(loaded, recording, RATE, output_rate="input", auto_shift="off")[0]
        parts = swapped(torch.tensor(recording), torch.tensor(rendering))
        found = {kind: samples.numpy() for kind, samples in parts.items()} | {"monotone": monotone(loaded, recording)}
        if through:
            stranger = menura.convert(menura.load_voice(through), recording, RATE, output_rate="input")[0]
            found["round-trip"] = menura.convert(loaded, stranger, RATE, output_rate="input")[0]
        for kind, samples in found.items():
            write(out / kind / f"{number}.wav", limit_peak(samples))
