"""A mix of one voice's speakers, as a voice of its own."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.host import Host
from .voice import PitchRange, Voice


def speaker_weights(voice: Voice, text: str) -> dict[int, float]:
    """'ann', or 'ann:2, bob:1'. The weights add up to 1."""
    if text.strip().casefold() in map(str.casefold, voice.info.speakers) or not re.search("[,:+]", text):
        return {voice.speaker_index(text): 1.0}
    weights: dict[int, float] = {}
    for item in filter(str.strip, re.split("[,+]", text)):
        name, _, weight = item.partition(":")
        if not re.fullmatch(r"\s*(\d{1,6}\.?\d*|\.\d+)?%?\s*", weight):
            raise MenuraError(f"{item.strip()[:60]!r} is no share of a speaker. Write a mix as 'ann:2, bob:1'.")
        index = voice.speaker_index(name.strip())
        weights[index] = weights.get(index, 0) + float(weight.strip(" %") or 1)
    if not any(weights.values()):
        raise MenuraError("The mix of speakers is empty. Write it as 'ann:2, bob:1'.")
    return {index: share / sum(weights.values()) for index, share in weights.items() if share}


def with_speaker(host: Host, voice: Voice, text: str) -> tuple[Voice, int]:
    """A voice, and the one of its speakers who is the speaker or mix that `text` names."""
    weights = speaker_weights(voice, text)
    if len(weights) == 1:
        return voice, next(iter(weights))
    key = f"mixed-{short_digest(voice.key, sorted(weights.items()))}"
    mixed = host.resident(key, f"a mix of {voice.info.name}", lambda: as_one_speaker(voice, weights))
    mixed.key, mixed.origins = key, voice.origins
    return mixed, 0


def subsample(index: Tensor, fraction: float) -> Tensor:
    count = max(round(len(index) * min(fraction, 1)), 1)
    return index[torch.arange(count) * len(index) // count].cpu()


def mean_range(ranges: Sequence[PitchRange | None], weights: Sequence[float]) -> PitchRange | None:
    """None if one is unknown, since the mean then is too."""
    known = [(astuple(span), share) for span, share in zip(ranges, weights, strict=True) if span]
    if not math.isclose(sum(share for _, share in known), 1):
        return None
    return PitchRange(*(math.prod(span[index] ** share for span, share in known) for index in range(3)))


def as_one_speaker(voice: Voice, weights: Mapping[int, float]) -> Voice:
    synthesizer = copy.deepcopy(voice.network).cpu()
    synthesizer.merge_speakers(weights)
    index = None if voice.index is None else voice.index.cpu().clone()
    if index is not None and voice.info.profiles:
        indexes = index.split([profile.bank_rows for profile in voice.info.profiles])
        index = torch.cat([subsample(indexes[speaker], weight) for speaker, weight in weights.items()])
    span = mean_range(list(map(voice.pitch_range_of, weights)), list(weights.values()))
    name = " + ".join(voice.info.speakers[index] for index in weights)
    moments = None if voice.content_moments is None else voice.content_moments.cpu().clone()
    info = replace(voice.info, speakers=(name,), pitch_range=span, profiles=(), scores="")
    return Voice(info, synthesizer, index, moments)
