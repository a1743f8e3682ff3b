"""Voices between voices: a mix of one voice's speakers, and a blend of two voices."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.host import Host
from ..core.precision import inferring
from ..core.progress import tracked
from ..models.svc import SvcSynthesizer
from ..models.vits import LatentSynthesizer, VitsSynthesizer
from ..voices.voice import PitchRange, Search, Voice
from .retrieval import nearest_rows

# Networks that were trained apart have unrelated weights, whose mean is noise. Fine-tunes of one base are near 1.
_LEAST_KINSHIP = 0.5
_MOST_PARTNERS = 20_000
_ROWS_AT_ONCE = 2_048


def speaker_shares(voice: Voice, text: str) -> dict[int, float]:
    """'ann', or 'ann:2, bob:1'. The shares add up to 1."""
    if text.strip().casefold() in map(str.casefold, voice.info.speakers) or not re.search("[,:+]", text):
        return {voice.speaker_index(text): 1.0}
    shares: dict[int, float] = {}
    for item in filter(str.strip, re.split("[,+]", text)):
        name, _, weight = item.partition(":")
        if not re.fullmatch(r"\s*(\d{1,6}\.?\d*|\.\d+)?%?\s*", weight):
            raise MenuraError(f"{item.strip()[:60]!r} is no share of a speaker. Write a mix as 'ann:2, bob:1'.")
        index = voice.speaker_index(name.strip())
        shares[index] = shares.get(index, 0) + float(weight.strip(" %") or 1)
    if not any(shares.values()):
        raise MenuraError("The mix of speakers is empty. Write it as 'ann:2, bob:1'.")
    return {index: share / sum(shares.values()) for index, share in shares.items() if share}


def with_speaker(host: Host, voice: Voice, text: str) -> tuple[Voice, str]:
    """A voice, and the one of its speakers who is the speaker or mix that `text` names."""
    shares = speaker_shares(voice, text)
    if len(shares) == 1:
        return voice, voice.info.speakers[next(iter(shares))]
    key = f"mixed-{short_digest(voice.key, sorted(shares.items()))}"
    mixed = host.resident(key, f"a mix of {voice.info.name}", lambda: _as_one_speaker(voice, shares))
    mixed.key = key
    return mixed, mixed.info.speakers[0]


def _some_rows(bank: Tensor, share: float) -> Tensor:
    count = max(round(len(bank) * min(share, 1)), 1)
    return bank[torch.arange(count) * len(bank) // count].cpu()


def _mean_range(ranges: Sequence[PitchRange | None], shares: Sequence[float]) -> PitchRange | None:
    """None if one is unknown, since the mean then is too."""
    known = [(astuple(span), share) for span, share in zip(ranges, shares, strict=True) if span]
    if not math.isclose(sum(share for _, share in known), 1):
        return None
    return PitchRange(*(math.prod(span[index] ** share for span, share in known) for index in range(3)))


def _as_one_speaker(voice: Voice, shares: Mapping[int, float]) -> Voice:
    synthesizer = copy.deepcopy(voice.synthesizer).cpu()
    if isinstance(synthesizer, LatentSynthesizer):
        tables = [
            synthesizer.speakers,
            *([synthesizer.prior.from_speaker] if isinstance(synthesizer, SvcSynthesizer) else []),
        ]
        for table in tables:
            table.weight.data[0] = torch.tensor(list(shares.values())) @ table.weight[list(shares)]
    if isinstance(synthesizer, VitsSynthesizer):
        synthesizer.speakers = nn.Embedding.from_pretrained(synthesizer.speakers.weight[:1].clone())
        synthesizer.config = replace(synthesizer.config, speakers=1)
    bank = None if voice.bank is None else voice.bank.cpu().clone()
    if bank is not None and voice.info.profiles:
        banks = bank.split([profile.bank_rows for profile in voice.info.profiles])
        bank = torch.cat([_some_rows(banks[index], share) for index, share in shares.items()])
    span = _mean_range(list(map(voice.pitch_range_of, shares)), list(shares.values()))
    name = " + ".join(voice.info.speakers[index] for index in shares)
    moments = None if voice.content_moments is None else voice.content_moments.cpu().clone()
    return Voice(replace(voice.info, speakers=(name,), pitch_range=span, profiles=()), synthesizer, bank, moments)


def _traits(voice: Voice) -> dict[str, Any]:
    inputs, sizes = voice.info.inputs, asdict(voice.synthesizer.config)
    return {
        "architecture": voice.architecture,
        "sample rate": voice.sample_rate,
        "encoder": " + ".join(f"{stream.encoder} layer {stream.layer}" for stream in inputs.content),
        "use of pitch": "none"
        if not inputs.tracker
        else "interpolated"
        if inputs.pitch_filled
        else "zero when unvoiced",
        **{name.replace("_", " "): size for name, size in sizes.items() if name != "speakers"},
    }


def _check_blendable(first: Voice, second: Voice) -> None:
    refusal, theirs = f"'{first.info.name}' and '{second.info.name}' cannot be blended", _traits(second)
    if "flow" in (first.architecture, second.architecture):
        raise MenuraError(f"{refusal}: a flow voice is bound to its own recordings' scale. Blend other kinds.")
    for name, value in _traits(first).items():
        if short_digest(value) != short_digest(theirs[name]):
            raise MenuraError(
                f"{refusal}: their {name} is {str(value)[:80]} and {str(theirs[name])[:80]}. Choose two that agree."
            )
    pairs = zip(first.synthesizer.named_parameters(), second.synthesizer.parameters(), strict=True)
    cosines = [
        float(torch.cosine_similarity(one.flatten().cpu(), other.flatten().cpu(), 0))
        for (name, one), other in pairs
        if one.ndim > 1 and one[0].numel() > 1 and one.shape == other.shape
    ]
    if sum(cosines) < _LEAST_KINSHIP * len(cosines):
        raise MenuraError(
            f"{refusal}: their weights are unrelated, so the mean would be noise. Blend voices that grew from one "
            "base, or train one with the other as its 'base'."
        )


def _moved(host: Host, rows: Tensor, towards: Tensor, amount: float, search: Search) -> Tensor:
    """Each row, on the way to its nearest in the other bank."""
    partners, moved = _some_rows(towards, _MOST_PARTNERS / len(towards)).to(host.device), []
    for part in tracked(host, "Blending the retrieval banks", rows.split(_ROWS_AT_ONCE)):
        part = part.float().to(host.device)
        moved.append(torch.lerp(part, partners[nearest_rows(part, partners, search)[:, 0]].float(), amount).cpu())
    return torch.cat(moved)


def _blended_bank(host: Host, first: Voice, second: Voice, amount: float) -> Tensor | None:
    if amount in (0, 1):
        bank = (first, second)[int(amount)].bank
        return None if bank is None else bank.cpu().clone()
    if first.bank is None or second.bank is None:
        if first.bank is not second.bank:
            host.notify(
                "Only one of the voices has a retrieval bank. It would pull the blend its way, so it is left out."
            )
        return None
    sides = ((first.bank, second.bank, amount), (second.bank, first.bank, 1 - amount))
    parts = [_moved(host, _some_rows(own, 1 - way), other, way, first.info.search) for own, other, way in sides]
    return torch.cat(parts).to(first.bank.dtype)


def blend_voices(
    host: Host, first: Voice, second: Voice, amount: float, speakers: tuple[str, str] = ("0", "0")
) -> Voice:
    """`amount` is the second's share. Of voices with several speakers, the named `speakers` are blended."""
    if not 0 <= amount <= 1:
        raise MenuraError(f"'amount' cannot be {amount}. Give a number from 0 to 1.")
    origins = (*first.origins, *second.origins)
    with inferring():
        _check_blendable(first, second)
        first, second = (
            _as_one_speaker(voice, speaker_shares(voice, text))
            for voice, text in zip((first, second), speakers, strict=True)
        )
        bank = _blended_bank(host, first, second, amount)
        for own, other in zip(first.synthesizer.parameters(), second.synthesizer.parameters(), strict=True):
            own.lerp_(other, amount)
        moments = first.content_moments
        if moments is not None and second.content_moments is not None:
            moments = torch.lerp(moments, second.content_moments, amount)
    name = f"{first.info.name} {1 - amount:.0%} + {second.info.name} {amount:.0%}"
    notes = [f"{voice.info.name}: {voice.info.note}" for voice in (first, second) if voice.info.note]
    span = _mean_range([first.info.pitch_range, second.info.pitch_range], [1 - amount, amount])
    info = replace(first.info, name=name, speakers=(name,), pitch_range=span, note=" ".join(notes))
    blend = Voice(info, first.synthesizer, bank, moments)
    blend.origins = origins
    return blend
