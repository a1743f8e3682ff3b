"""A voice: its network and retrieval index, and all that conversion needs to know about them."""

import functools
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE
from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.settings import Config
from ..core.weights import load_network, stored_form
from ..features.streams import Inputs
from ..nn.synthesizer import Frames, Synthesizer, gaussian_noise
from .models import Model
from .registry import MODEL_FAMILIES, ModelFamily

Search = Literal["distance", "cosine"]


@dataclass(frozen=True)
class PitchRange(Config):
    """The 5th, 50th and 95th percentiles of the recordings' pitch, in Hz."""

    low: float
    median: float
    high: float

    def __post_init__(self) -> None:
        if not 10 <= self.low <= self.median <= self.high <= 5000:
            raise ValueError("the pitch range is impossible")


@dataclass(frozen=True)
class Profile(Config):
    """One of several speakers. Their vectors lie in the index in the order of their names."""

    pitch_range: PitchRange | None
    bank_rows: int


@dataclass(frozen=True)
class VoiceInfo(Config):
    """`search` is how the index is searched, and `retrieval` how much of it a conversion takes unless told.
    With `close_matches`, that goes instead by how close each frame's matches are.
    `note` is for the licence or the speaker's consent. Without `profiles`, all speakers share the pitch range
    and the index. A `spoken_index` holds its recordings' own frames in their order, and so their words."""

    name: str
    inputs: Inputs
    speakers: tuple[str, ...]
    search: Search = "distance"
    pitch_range: PitchRange | None = None
    note: str = ""
    profiles: tuple[Profile, ...] = ()
    retrieval: float = 0.5
    scores: str = ""
    spoken_index: bool = False
    close_matches: bool = False

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> Self:
        return cls.from_json({item.name: header[item.name] for item in fields(cls) if item.name in header})

    @property
    def names_speakers(self) -> bool:
        """Whether it is known to have several. A downloaded voice numbers 109, whether it learned one or all."""
        return bool(self.profiles) or not all(name.isdecimal() for name in self.speakers[1:])


class Voice(Model):
    """
    index            [vectors, width]  for retrieval: centres of the recordings' content, as the network was given it
    content_moments  [2, width]        the means of x and x² that standardised it
    remarks          what the loader chose on the user's behalf
    """

    kind = noun = "voice"
    file_name = "voice.safetensors"
    network: Synthesizer
    index: Tensor | None
    content_moments: Tensor | None

    def __init__(
        self, info: VoiceInfo, network: Synthesizer, index: Tensor | None = None, content_moments: Tensor | None = None
    ) -> None:
        super().__init__(network, info.name, info.note)
        self.info, self.remarks = info, list[str]()
        self.register_buffer("index", index)
        self.register_buffer("content_moments", content_moments)

    @property
    def architecture(self) -> str:
        return self.family.architecture

    @property
    def title(self) -> str:
        return self.network.title or f"Menura {self.family.name} voice"

    @property
    def hop(self) -> int:
        return self.sample_rate // FRAME_RATE

    def rename(self, name: str) -> None:
        self.name, self.info = name, replace(self.info, name=name)

    def digest(self) -> str:
        """Changes whenever the voice could sound different."""
        info = replace(self.info, name="", note="", scores="", speakers=self.info.speakers[1:], spoken_index=False)
        return short_digest((info, self.network.config), *_tensor_digests(self))

    @functools.cached_property
    def identities(self) -> tuple[str, ...]:
        """Two voices that share one of these are the same person's: their weights, or the pitch range that was
        measured on their recordings, which stays while a voice trains on."""
        weights = short_digest(*_tensor_digests(self.network))
        return (weights, short_digest(self.info.pitch_range)) if self.info.pitch_range else (weights,)

    def speaker_index(self, speaker: int | str) -> int:
        return speaker_index(speaker, self.info.speakers, f"The voice '{self.info.name}'")

    def pitch_range_of(self, speaker: int) -> PitchRange | None:
        return self.info.profiles[speaker].pitch_range if self.info.profiles else self.info.pitch_range

    def index_of(self, speaker: int) -> Tensor | None:
        if self.index is None or not self.info.profiles:
            return self.index
        return self.index.split([profile.bank_rows for profile in self.info.profiles])[speaker]

    def describe(self) -> dict[str, Any]:
        found: dict[str, Any] = {"kind": self.kind, "architecture": self.architecture, "title": self.title}
        found |= {"sample_rate": self.sample_rate, "hop": self.hop}
        for family in MODEL_FAMILIES.values():
            found |= family.foreign.describe(self) if family.foreign else {}
        parameters, vectors = sum(map(torch.numel, self.parameters())), 0 if self.index is None else len(self.index)
        return found | {"parameters": parameters, "bank_rows": vectors, **asdict(self.info), "remarks": [*self.remarks]}

    def card(self) -> str:
        info = self.info
        pitch = f"tracked by {info.inputs.tracker}" if info.inputs.tracker else "none; it cannot sing or be shifted"
        if (span := info.pitch_range) and not info.profiles:
            pitch += f"; {span.low:.0f} to {span.high:.0f} Hz, median {span.median:.0f}"
        lines = {
            "Voice": info.name,
            "Kind": f"{self.title}, {self.sample_rate} Hz",
            "Encoder": " + ".join(f"{stream.encoder}, layer {stream.layer}" for stream in info.inputs.content),
            "Pitch": pitch,
            "Speakers": ", ".join(info.speakers) if info.names_speakers else len(info.speakers),
            "Retrieval": "none" if self.index is None else f"{len(self.index):,} vectors",
            "Scores": info.scores,
            "Note": info.note,
        }
        return "\n".join(f"{title}: {value}" for title, value in lines.items() if value != "")

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        header = {
            "kind": self.kind,
            "architecture": self.architecture,
            "sample_rate": self.sample_rate,
            "hop": self.hop,
        }
        header |= {"networks": {"synthesizer": asdict(self.network.config)}, **asdict(self.info)}
        return stored_form(self, [("^network", "synthesizer"), ("^index$", "bank")]), header

    @classmethod
    def from_stored(cls, family: ModelFamily, tensors: dict[str, Tensor], header: dict[str, Any], fault: str) -> Self:
        index, moments = tensors.pop("bank", None), tensors.pop("content_moments", None)
        config = family.config_from(header["networks"]["synthesizer"])
        network: Any = load_network(lambda: family.network(config), tensors, fault, [("^", "synthesizer.")])
        info = VoiceInfo.from_header(header)
        return cls(info, network, index, moments).checked()

    def checked(self) -> Self:
        """Raises ValueError if the parts that a file held do not belong together."""
        network, inputs, sizes = self.network, self.info.inputs, [profile.bank_rows for profile in self.info.profiles]
        if not (0 <= self.info.retrieval <= 1 and self.info.speakers and len(sizes) in (0, len(self.info.speakers))):
            raise ValueError("its retrieval or speakers make no sense")
        fits = network.fits(bool(inputs.content), bool(inputs.tracker)) and network.config.content_width == inputs.width
        if not (fits and len(self.info.speakers) <= network.max_speakers) or not (
            inputs.pitch_filled or network.takes_zero_pitch
        ):
            raise ValueError("its description does not fit its network")
        if inputs.standardised and (self.content_moments is None or len(self.content_moments) != 2):
            raise ValueError("its content statistics are missing")
        if sizes and self.index is not None and (min(sizes) < 1 or sum(sizes) != len(self.index)):
            raise ValueError("its speakers' vectors do not add up to its retrieval index")
        for table in self.buffers(recurse=False):
            if table.shape[1:] != (inputs.width,) or not len(table) or not table.isfinite().all():
                raise ValueError("its retrieval index or statistics do not fit its network")
        return self

    def synthesize(self, features: Tensor, f0: Tensor | None, speaker: int = 0, noise: float = 1.0) -> Tensor:
        """Run the network alone, at 100 frames a second, if it takes only raw features and pitch.

        features [batch, frames, width] and f0 in Hz [batch, frames] give float32 [batch, frames · hop].
        `noise` scales every random draw, so 0 makes the result repeatable. A voice without pitch ignores f0.
        """
        if self.info.inputs.standardised or self.info.inputs.energy or not self.info.inputs.content:
            raise MenuraError(f"'{self.name}' needs more than features and pitch. Use menura.convert instead.")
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
            return self.network(frames.to(next(self.parameters()).device), draw).to(features.device)


def _tensor_digests(network: torch.nn.Module) -> list[str]:
    tensors = (value.detach().cpu().contiguous().flatten() for value in network.state_dict().values())
    return [short_digest(value.view(torch.uint8).numpy().tobytes()) for value in tensors]


def speaker_index(speaker: int | str, names: Sequence[str], whose: str) -> int:
    """By name, in any case, or by number from 0."""
    wanted = str(speaker).strip()
    for spelled in (list(names), [name.casefold() for name in names]):
        if isinstance(speaker, str) and wanted in spelled:
            return spelled.index(wanted)
        wanted = wanted.casefold()
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    named = f", or one of: {', '.join(names[:20])}" if len(names) > 1 and not names[1].isdecimal() else ""
    raise MenuraError(f"{whose} has no speaker {speaker!r}. Give a number from 0 to {len(names) - 1}{named}.")
