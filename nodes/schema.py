"""What the nodes' schemas share: socket types, and inputs made from the engine's settings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io

from ..lib.audio.sound import Sound
from ..lib.audio.write import MP3, at_nearest_rate
from ..lib.core.settings import Settings, Spec
from ..lib.dataset.store import Dataset
from ..lib.pipeline.settings import ConvertSettings

CATEGORY = "audio/Menura"

DatasetSocket = io.Custom("MENURA_DATASET")
VoiceSocket = io.Custom("MENURA_VOICE")
RunSocket = io.Custom("MENURA_RUN")
LossesSocket = io.Custom("MENURA_LOSSES")
BalancerSocket = io.Custom("MENURA_BALANCER")
VocoderSocket = io.Custom("MENURA_VOCODER")
SpeechSocket = io.Custom("MENURA_SPEECH_MODEL")
PitchSocket = io.Custom("MENURA_PITCH")
TimelineSocket = io.Custom("MENURA_TIMELINE")
RoleSocket = io.Custom("MENURA_ROLE")
OptionsSocket = io.Custom("MENURA_TRAINING_OPTIONS")


@dataclass(frozen=True)
class TrainedRun:
    """What a run's socket carries."""

    folder: Path
    dataset: Dataset


def widgets(kind: type[Settings], without: str = "", **choices: Sequence[str]) -> list[Any]:
    """An input for each setting. `choices` turns a text setting into a list to pick from."""
    specs = {name: spec for name, spec in kind.specs().items() if name != without}
    return [widget(name, spec, choices.get(name, ()), spec.advanced) for name, spec in specs.items()]


def formant_input() -> Any:
    """It stands apart from the other settings of a conversion, since saved workflows store values by position."""
    return widget("formant", ConvertSettings.specs()["formant"], folded=True)


def widget(name: str, spec: Spec, choices: Sequence[str] = (), folded: bool = False) -> Any:
    """Optional, because ComfyUI does not apply a required input's default to an API prompt."""
    shared = {"default": spec.default, "tooltip": spec.help, "optional": True, "advanced": folded}
    if spec.nullable and spec.limits:
        shared["extra_dict"] = {"automatic": spec.default}
    if options := choices or spec.choices:
        return io.Combo.Input(name, options=list(options), **shared)
    if isinstance(spec.default, bool):
        return io.Boolean.Input(name, **shared)
    if spec.limits is None:
        return io.String.Input(name, **shared)
    low, high = spec.limits
    if isinstance(spec.default, int):
        # Otherwise the browser changes a 'seed' after each run, which would train again.
        step = int(spec.step) if spec.step else None
        return io.Int.Input(name, min=low, max=high, step=step, control_after_generate=False, **shared)
    return io.Float.Input(name, min=low, max=high, step=spec.step, round=min(spec.step or 1, 0.001), **shared)


def timeline_input() -> Any:
    return TimelineSocket.Input("timeline", optional=True, tooltip="Who speaks when, from Find Speakers.")


def audio_from(sounds: Sequence[Sound]) -> dict[str, Any]:
    return {"waveform": torch.from_numpy(np.stack([sound.samples for sound in sounds])), "sample_rate": sounds[0].rate}


def savable(sounds: Sequence[Sound]) -> dict[str, Any]:
    """AUDIO that a model made, at a rate that all of ComfyUI's savers take."""
    return audio_from([at_nearest_rate(sound, MP3) for sound in sounds])


def with_notices(notices: list[str], *outputs: object, **details: list[Any]) -> Any:
    """The notices and any details also go into the node's `ui` output, where API clients find them."""
    # One NaN would make ComfyUI's whole history invalid JSON.
    return io.NodeOutput(*outputs, ui=json.loads(json.dumps({"text": notices, **details}, allow_nan=False)))
