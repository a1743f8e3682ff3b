"""Filling in what a user left automatic, for the recipes' plans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...audio.bandwidth import lowest_rate_for
from ...core.errors import MenuraError
from ...core.host import Host
from ...core.settings import AUTO
from ...dataset.store import Dataset
from ...losses.settings import TERMS
from ..settings import NO_BASE, VOICE_RECIPES, FlowSettings, TrainSettings, VocoderSettings

# The terms that apply to every recipe that makes a waveform, and are off unless it says otherwise.
WAVEFORM_TERMS = dict.fromkeys(("adversarial", "features", "multiscale_mel", "tsi", "tefs", "hpss", "penalty"), 0.0)
FULL_SIZE_BASE = "The base is full size, and the small preset's learning rate would wreck it. Set 'preset' to auto."
_ONLY_FOR = {
    **dict.fromkeys(FlowSettings.specs(), ("flow",)),
    **dict.fromkeys(VocoderSettings.specs(), ("vocoder",)),
    "mel_bands": ("vocoder", "flow", "tts"),
    "decoder": ("vits-svc", "vocoder"),
    "encoder": VOICE_RECIPES,
    "vocoder": ("flow", "tts"),
    "language": ("tts",),
    "latents": ("flow",),
}


def chosen(settings: TrainSettings, **choices: Any) -> TrainSettings:
    """The settings with the given choices in place of those that are still automatic."""
    return replace(settings, **{name: value for name, value in choices.items() if getattr(settings, name) in (AUTO, 0)})


def refuse_foreign(settings: TrainSettings, dataset: Dataset) -> None:
    """Settings and data that only some recipes can use."""
    recipe = settings.recipe
    if recipe != "rvc" and settings.base not in (AUTO, NO_BASE):
        raise MenuraError(
            f"The base {settings.base!r} is no run or voice, and the recipe {recipe} takes no G file. "
            "Check its name, or set 'base' to auto."
        )
    for name, takers in _ONLY_FOR.items():
        if recipe not in takers and getattr(settings, name) != (usual := settings.specs()[name].default):
            raise MenuraError(f"The recipe {recipe} has no choice of {name}. Set '{name}' to {usual or 'its default'}.")
    if recipe not in ("vits-svc", "vocoder", "tts") and dataset.speakers[1:]:
        raise MenuraError(
            f"The dataset has {len(dataset.speakers)} speakers, but the recipe {recipe} learns one. "
            "Set 'recipe' to vits-svc, or prepare a dataset for each speaker."
        )


def for_device(host: Host, settings: TrainSettings) -> TrainSettings:
    preset = "full" if host.device.type == "cuda" else "small"
    return chosen(settings, preset=preset, precision=host.training_precision)


def with_rate(settings: TrainSettings, dataset: Dataset, rates: Sequence[int]) -> TrainSettings:
    settings = chosen(settings, sample_rate=lowest_rate_for(dataset.bandwidth, rates))
    if int(settings.sample_rate) not in rates:
        raise MenuraError(
            f"The recipe {settings.recipe} cannot train at {settings.sample_rate} Hz. "
            f"Set 'sample_rate' to auto or one of: {', '.join(map(str, rates))}."
        )
    return settings


def with_losses(
    settings: TrainSettings,
    usual: Mapping[str, float],
    critics_from: float = 0.0,
    clip_norm: float = 0.0,
    ema: float = 0.0,
) -> TrainSettings:
    """`usual` has the weight of every term that applies to the recipe."""
    given: dict[str, Any] = {term: getattr(settings, term) for term in TERMS if getattr(settings, term) >= 0}
    for term, weight in given.items():
        if weight and term not in usual:
            raise MenuraError(f"The loss '{term}' does not apply to the recipe {settings.recipe}. Set it to 0.")
    given["critics_from"] = critics_from if settings.critics_from < 0 else settings.critics_from
    given["clip_norm"] = clip_norm if settings.clip_norm < 0 else settings.clip_norm
    given["ema"] = ema if settings.ema < 0 else settings.ema
    settings = replace(settings, **{**dict.fromkeys(TERMS, 0.0), **usual, **given})
    if settings.penalty and not settings.uses_critics:
        raise MenuraError("The loss 'penalty' needs critics. Give 'adversarial' a weight too, or set it to 0.")
    if settings.multiscale_mel and not (settings.multiscale_log or settings.multiscale_magnitude):
        raise MenuraError("The loss 'multiscale_mel' compares nothing. Give 'multiscale_log' a weight.")
    if "mel" in usual and not any((settings.mel, settings.multiscale_mel, settings.tsi, settings.tefs, settings.hpss)):
        raise MenuraError("No loss compares the voice with the recordings. Give 'mel' or 'multiscale_mel' a weight.")
    return settings
