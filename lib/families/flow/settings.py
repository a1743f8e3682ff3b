"""What a user can choose when training a flow voice."""

from dataclasses import dataclass

from ...core.settings import AUTO, Settings, automatic, optional, setting
from ...training.settings import TrainSettings, VoiceSettings
from ..vocoder.consumers import VocodedSettings
from .diffusion import OBJECTIVES

TASKS = ("convert", "infill", "unconditional")


@dataclass(frozen=True)
class FlowOptions(Settings):
    task: str = setting(
        "all",
        "What it learns: to convert, to repair (infill), to sound like the speaker from noise "
        "(unconditional), or all three.",
        choices=("all", *TASKS),
        structural=True,
    )
    objective: str = automatic(
        AUTO,
        "What the network predicts. 'auto' is v for the task unconditional, and otherwise rectified-flow.",
        choices=(AUTO, *OBJECTIVES),
        structural=True,
    )
    timesteps: str = setting(
        "sobol",
        "Noise levels to train at: evenly spread (sobol), or mostly the middle ones (logit-normal).",
        choices=("sobol", "logit-normal"),
    )
    condition_dropout: float = setting(
        0.1, "How often each of content, pitch and loudness is withheld. Guidance needs it.", limits=(0, 0.9), step=0.05
    )
    infill_span: int = setting(
        10, "Length of the holes for infill, in frames of 10 ms.", limits=(1, 100), advanced=True
    )
    inpainting: int = setting(
        0,
        "For convert: also show part of the target, hiding at most this many stretches of it. 0 shows none.",
        limits=(0, 16),
        advanced=True,
    )
    padding_mask: float = setting(
        0.0,
        "Fraction of the examples that are padded where their clip ends, instead of running on into the next.",
        limits=(0, 1),
        step=0.1,
        advanced=True,
    )


@dataclass(frozen=True)
class DiffusionSettings(TrainSettings, FlowOptions):
    latents: str | None = optional(
        "", "Train on these latents from menura.encode_latents.", advanced=True, structural=True
    )

    @property
    def tasks(self) -> tuple[str, ...]:
        """Latents have no content or pitch to go with them."""
        return TASKS[bool(self.latents) :] if self.task == "all" else (self.task,)


@dataclass(frozen=True)
class FlowSettings(DiffusionSettings, VocodedSettings, VoiceSettings):
    pass
