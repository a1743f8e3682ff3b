"""A voice: its networks and retrieval bank, and all that conversion needs to know about them."""

import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..audio.sound import FRAME_RATE
from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.host import Host
from ..features.streams import Inputs
from ..models.flow import FlowConfig, FlowSynthesizer
from ..models.frames import Frames, gaussian_noise
from ..models.source_filter import SourceFilterConfig, SourceFilterSynthesizer
from ..models.svc import SvcConfig, SvcSynthesizer
from ..models.vits import LatentSynthesizer, VitsConfig, VitsSynthesizer
from .speakers import speaker_index

Synthesizer = SourceFilterSynthesizer | LatentSynthesizer | FlowSynthesizer
Search = Literal["distance", "cosine"]

VOICE_FILE = "voice.safetensors"
ARCHITECTURES: dict[str, tuple[type, Any]] = {
    "source-filter": (SourceFilterConfig, SourceFilterSynthesizer),
    "rvc": (VitsConfig, VitsSynthesizer),
    "vits-svc": (SvcConfig, SvcSynthesizer),
    "flow": (FlowConfig, FlowSynthesizer),
}


@dataclass(frozen=True)
class PitchRange:
    """The 5th, 50th and 95th percentiles of the recordings' pitch, in Hz."""

    low: float
    median: float
    high: float

    def __post_init__(self) -> None:
        if not 10 <= self.low <= self.median <= self.high <= 5000:
            raise ValueError("the pitch range is impossible")


@dataclass(frozen=True)
class Profile:
    """One of several speakers. Their rows lie in the bank in the order of their names."""

    pitch_range: PitchRange | None
    bank_rows: int


@dataclass(frozen=True)
class VoiceInfo:
    """`search` is how the bank is searched, and `retrieval` how much of it a conversion takes unless told.
    `note` is for the licence or the speaker's consent. Without `profiles`, all speakers share the pitch range
    and the bank."""

    name: str
    inputs: Inputs
    speakers: tuple[str, ...]
    search: Search = "distance"
    pitch_range: PitchRange | None = None
    note: str = ""
    profiles: tuple[Profile, ...] = ()
    retrieval: float = 0.5

    @property
    def names_speakers(self) -> bool:
        """Whether it is known to have several. An RVC voice numbers 109, whether it learned one or all."""
        return bool(self.profiles) or not all(name.isdecimal() for name in self.speakers[1:])


class Voice(nn.Module):
    """A module, so that a host moves the bank together with the networks.

    bank             [rows, width]  the recordings' content, as the synthesizer heard it
    content_moments  [2, width]     the means of x and x² that standardised it
    origins          the files that it was loaded or blended from
    remarks          what the loader chose on the user's behalf
    """

    bank: Tensor | None
    content_moments: Tensor | None

    def __init__(
        self,
        info: VoiceInfo,
        synthesizer: Synthesizer,
        bank: Tensor | None = None,
        content_moments: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.info = info
        self.synthesizer = synthesizer
        self.register_buffer("bank", bank)
        self.register_buffer("content_moments", content_moments)
        self.key = f"voice-{secrets.token_hex(8)}"
        self.remarks: list[str] = []
        self.origins: tuple[Path | str, ...] = (info.name,)
        self.eval()

    @property
    def architecture(self) -> str:
        return next(name for name, (_, kind) in ARCHITECTURES.items() if isinstance(self.synthesizer, kind))

    @property
    def sample_rate(self) -> int:
        return self.synthesizer.config.sample_rate

    @property
    def hop(self) -> int:
        return self.sample_rate // FRAME_RATE

    def placed(self, host: Host) -> "Voice":
        return host.resident(self.key, f"the voice {self.info.name}", lambda: self)

    def digest(self) -> str:
        """Changes whenever the voice could sound different."""
        tensors = (
            value.detach().cpu().contiguous().flatten().view(torch.uint8) for value in self.state_dict().values()
        )
        described = replace(self.info, name="", note="", speakers=self.info.speakers[1:]), self.synthesizer.config
        return short_digest(described, *(short_digest(value.numpy().tobytes()) for value in tensors))

    def speaker_index(self, speaker: int | str) -> int:
        return speaker_index(speaker, self.info.speakers, f"The voice '{self.info.name}'")

    def flow_for(self, task: str) -> FlowSynthesizer:
        flow, name = self.synthesizer, self.info.name
        if not isinstance(flow, FlowSynthesizer) or task not in flow.config.tasks:
            raise MenuraError(
                f"The voice '{name}' was not trained for the task '{task}'. Train one with the recipe flow, and "
                f"'task' set to all or {task}."
            )
        if flow.config.scale is None:
            raise MenuraError(f"'{name}' makes another encoder's latents, not audio. Use menura.sample_latents.")
        return flow

    def pitch_range_of(self, speaker: int) -> PitchRange | None:
        return self.info.profiles[speaker].pitch_range if self.info.profiles else self.info.pitch_range

    def bank_of(self, speaker: int) -> Tensor | None:
        if self.bank is None or not self.info.profiles:
            return self.bank
        return self.bank.split([profile.bank_rows for profile in self.info.profiles])[speaker]

    def synthesize(self, features: Tensor, f0: Tensor | None, speaker: int = 0, noise: float = 1.0) -> Tensor:
        """Run an RVC voice's network alone, at 100 frames a second.

        features [batch, frames, width] and f0 in Hz [batch, frames] give float32 [batch, frames · hop].
        `noise` scales every random draw, so 0 makes the result repeatable. A voice without pitch ignores f0.
        """
        if self.architecture != "rvc":
            raise MenuraError("Only RVC voices synthesize from features alone. Use menura.convert instead.")
        if f0 is None and self.info.inputs.tracker is None:
            f0 = features.new_zeros(features.shape[:2])
        if f0 is None or features.shape != (*f0.shape, self.info.inputs.width) or f0.ndim != 2:
            raise MenuraError(
                f"Give features as [batch, frames, {self.info.inputs.width}] and f0 as [batch, frames], not "
                f"{list(features.shape)} and {f0 if f0 is None else list(f0.shape)}."
            )
        f0 = f0.float()
        speakers = torch.full(f0.shape[:1], self.speaker_index(speaker))
        frames = Frames(features.float(), f0, (f0 > 0).float(), torch.zeros_like(f0), speakers, torch.zeros(len(f0)))
        draw = gaussian_noise(torch.Generator().manual_seed(secrets.randbits(32)), noise)
        with torch.no_grad():
            return self.synthesizer(frames.to(next(self.parameters()).device), draw).to(features.device)
