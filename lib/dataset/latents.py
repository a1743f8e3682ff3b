"""Clips encoded beforehand by any frozen audio encoder, for a diffusion model of them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from ..core.errors import MenuraError
from ..core.files import read_json, write_json
from ..core.host import Host
from ..core.paths import checked_name
from ..features.streams import CONTENT_STRIDE
from .clip_files import ClipFiles, is_intact
from .feature_cache import ClipFeatures
from .store import Clip, Dataset
from .windows import ClipSequence


@dataclass(frozen=True)
class LatentFacts:
    """The encoder's sample rate and width, and what its latents are divided by."""

    sample_rate: int
    channels: int
    scale: float


def _files(dataset: Dataset, name: str) -> ClipFiles:
    return ClipFiles(dataset, f"latents-{checked_name(name)}")


def encode_latents(
    host: Host, dataset: Dataset, name: str, encoder: Callable[[Tensor], Tensor], rate: int, scale: float
) -> None:
    """`encoder` takes mono [samples] at `rate` to [frames, channels]. Clips that `name` already has are kept."""
    if not 0 < scale < float("inf"):
        raise MenuraError(f"The latents' scale cannot be {scale}. Give their standard deviation, or 1.")

    def encode(clip: Clip) -> Tensor:
        with torch.no_grad():
            latents = encoder(torch.from_numpy(dataset.read(clip, rate)))
        if latents.ndim != 2 or not latents.numel():
            raise MenuraError(f"The encoder must give [frames, channels], not {list(latents.shape)}.")
        return latents.float()

    files, clips = _files(dataset, name), dataset.clips(False) + dataset.clips(True)
    files.fill(host, "Encoding latents", clips, encode)
    widths = {files.values(clip, slice(1)).shape[1] for clip in clips}
    if len(widths) > 1:
        raise MenuraError(f"The latents '{name}' differ in width. Give [frames, channels], under a new name.")
    write_json(files.folder / "latents.json", asdict(LatentFacts(rate, widths.pop(), scale)))


def latent_facts(dataset: Dataset, name: str) -> LatentFacts:
    files = _files(dataset, name)
    clips = dataset.clips(False) + dataset.clips(True)
    if not (files.folder / "latents.json").is_file() or not all(files.path(clip).is_file() for clip in clips):
        raise MenuraError(f"The dataset lacks the latents '{name}'. Make them with menura.encode_latents.")
    if damaged := next((path for path in map(files.path, clips) if not is_intact(path)), None):
        raise MenuraError(f"{damaged} is damaged. Make the latents '{name}' again with menura.encode_latents.")
    return LatentFacts(**read_json(files.folder / "latents.json"))


def latent_sequence(dataset: Dataset, name: str, held_out: bool) -> ClipSequence:
    """Each latent stands in for one content vector, and so spans two frames."""
    files = _files(dataset, name)

    def load(clip: Clip, first: int, last: int) -> ClipFeatures:
        strided, empty = slice(first // CONTENT_STRIDE, last // CONTENT_STRIDE), torch.zeros(last - first)
        return ClipFeatures(files.values(clip, strided), empty, empty, empty[:, None])

    clips = dataset.clips(held_out)
    return ClipSequence([replace(clip, frames=CONTENT_STRIDE * len(files.values(clip))) for clip in clips], load)
