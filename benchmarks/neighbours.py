"""How good the recipes vocoder, flow and tts are, on a dataset's held-out recordings.

usage: python benchmarks/neighbours.py vocoder DATASET MODEL TARGET OUT
       python benchmarks/neighbours.py repair DATASET VOICE
       python benchmarks/neighbours.py tts DATASET MODEL

vocoder  The mel error of resynthesis, beside that of the average spectrum at each frame's true loudness, and the
         scores of score.py against the recordings in TARGET. Writes the audio to OUT/sources and OUT/converted.
repair   The mel error in gaps of 100 ms, of the repaired audio and of a straight line through the mel spectrogram.
tts      Whisper base's word error rate on the 30 longest prompts not trained on, and on 20 everyday sentences.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import score
import torch

import menura
from menura.audio.filters import resample
from menura.audio.level import frame_power
from menura.audio.sound import Sound
from menura.audio.spectra import LogMel
from menura.audio.write import write_sound
from menura.core.local_host import LocalHost
from menura.dataset.alignment import align
from menura.features.phones import phones_of
from menura.features.words import Transcriber, words_of

HOST = LocalHost("cpu")
EVERYDAY = """Could you pass me the salt, please?
The bus was late again this morning.
I left my keys on the kitchen table.
She bought fresh bread and some cheese.
We should leave before it gets dark.
My brother lives near the river.
Do you want tea or coffee?
The children are playing in the garden.
It rained all day on Sunday.
He forgot to close the window.
This soup needs a little more pepper.
They moved to a bigger house last year.
I think the shop closes early today.
Our neighbor has a very friendly dog.
Let us meet outside the library.
The movie was longer than I expected.
Remember to water the flowers.
Where did you put my blue jacket?
She reads a story every night.
Thanks for helping me carry the boxes.""".splitlines()


def log_mel(spectrum: LogMel, samples: np.ndarray) -> torch.Tensor:
    return spectrum(torch.from_numpy(samples)[None])[0].T


def passages(dataset: menura.Dataset, rate: int) -> list[np.ndarray]:
    """Held-out clips joined to 6 s or more: a word or two says too little about its speaker."""
    joined = [np.zeros(0, np.float32)]
    for clip in dataset.clips(held_out=True):
        earlier = joined.pop() if len(joined[-1]) < 6 * rate else joined[-1][:0]
        joined.append(np.concatenate([earlier, dataset.read(clip, rate)]))
    return joined


def vocoder(dataset: menura.Dataset, path: str, target: str, out: str) -> dict:
    model, scorer = menura.load_model(path), score.Scorer(score.sounds_in(Path(target)).values())
    spectrum, rate = LogMel(model.network.config.mel), model.network.config.mel.rate
    training = torch.cat([log_mel(spectrum, dataset.read(clip, rate)) for clip in dataset.clips(False)[::5]])
    shape, errors, baseline = (training - training.mean(1, keepdim=True)).mean(0), [], []
    sounds: dict[str, list[np.ndarray]] = {"sources": [], "converted": []}
    for number, samples in enumerate(passages(dataset, rate)):
        result, wanted = menura.resynthesize(model, samples, rate, device="cpu")[0], log_mel(spectrum, samples)
        errors.append((log_mel(spectrum, result) - wanted).abs())
        baseline.append((shape + wanted.mean(1, keepdim=True) - wanted).abs())
        for kind, audio in zip(sounds, (samples, result), strict=True):
            write_sound(Path(out, kind, f"{number}.wav"), Sound(audio[None], rate))
            sounds[kind].append(resample(audio, rate, score.RATE))
    return {
        **scorer(*sounds.values()),
        "mel_error": float(torch.cat(errors).mean()),
        "average_spectrum": float(torch.cat(baseline).mean()),
    }


def gaps(dataset: menura.Dataset, path: str) -> dict:
    """One gap every 0.7 s, where there is speech. The line runs between the nearest frames clear of the gap."""
    voice: Any = menura.load_voice(path)
    spectrum, rate, errors = LogMel(voice.network.log_mel.config), voice.sample_rate, []
    for clip in dataset.clips(held_out=True):
        samples = dataset.read(clip, rate)
        power = frame_power(samples, rate)
        starts = [
            first for first in range(30, clip.frames - 30, 70) if power[first : first + 10].mean() > 0.05 * power.mean()
        ]
        if not starts:
            continue
        spans = ", ".join(f"{first / 100}-{(first + 10) / 100}" for first in starts)
        mended = menura.repair(voice, samples, rate, spans, device="cpu")[0]
        wanted, found = log_mel(spectrum, samples), log_mel(spectrum, mended)
        for first in starts:
            line = torch.lerp(wanted[first - 3], wanted[first + 12], torch.linspace(0, 1, 16)[3:13, None])
            errors.append(
                [
                    float((guess - wanted[first : first + 10]).abs().mean())
                    for guess in (found[first : first + 10], line)
                ]
            )
    repaired, straight = np.mean(errors, axis=0)
    return {
        "gaps": len(errors),
        "repair": repaired,
        "line": straight,
        "repair_wins": np.mean([a < b for a, b in errors]),
    }


def spelled(text: str) -> list[str]:
    """Whisper writes 'seven' or '7' as it likes, so a number's word counts by its sound."""
    numbers = r"\d+|zero|one|two|three|four|five|six|seven|eight|nine|ten|\w+teen|eleven|twelve|\w+ty"
    return [
        str([phone.name for phone in phones_of([word])[0]]) if re.fullmatch(numbers, word) else word
        for word in words_of(text)
    ]


def tts(dataset: menura.Dataset, path: str) -> dict:
    model, transcribe = menura.load_model(path), Transcriber(HOST)
    trained = align(HOST, dataset).keys() & {clip.id for clip in dataset.clips(held_out=False)}
    held_out = [item for item in dataset.recordings if item.text and not trained & {clip.id for clip in item.clips}]
    held_out = sorted(held_out, key=lambda item: -item.seconds)[:30]
    prompts = [re.sub(r"\[.*?]|<.*?>", "", item.text or "") for item in held_out]

    def scored(texts: list[str], sounds: list[np.ndarray]) -> dict:
        pairs = [
            (spelled(text), spelled(transcribe(sound, "<|en|>").text))
            for text, sound in zip(texts, sounds, strict=True)
        ]
        words = sum(len(reference) for reference, _ in pairs)
        return {"texts": len(texts), "words": words, "wer": score.word_error_rate(pairs)}

    def spoken(texts: list[str]) -> dict:
        return scored(texts, [resample(*menura.speak(model, text), 16_000) for text in texts])

    real = [np.concatenate([dataset.read(clip, 16_000) for clip in item.clips]) for item in held_out]
    return {"held_out": spoken(prompts), "everyday": spoken(EVERYDAY), "the_recordings": scored(prompts, real)}


if __name__ == "__main__":
    measures: dict[str, Callable[..., dict]] = {"vocoder": vocoder, "repair": gaps, "tts": tts}
    if len(sys.argv) != (6 if "vocoder" in sys.argv[1:2] else 4) or sys.argv[1] not in measures:
        sys.exit(__doc__)
    print(json.dumps(measures[sys.argv[1]](menura.Dataset.open(Path(sys.argv[2])), *sys.argv[3:])))
