"""A song's vocals and backing, by Hybrid Demucs (Défossez, 2021) from torchaudio."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..audio.filters import fit_length, resample
from ..audio.sound import Sound
from ..core.downloads import WebFile, obtain
from ..core.errors import MenuraError, require
from ..core.files import file_stamp, short_digest
from ..core.host import Host
from ..core.precision import inferring
from ..core.progress import tracked
from ..core.tensor_files import read_checkpoint
from ..core.tiling import tiles
from ..core.weights import restored, tensors_in

_NAME = "hdemucs_high_trained.pt"
WEIGHTS = WebFile("separators", _NAME, f"https://download.pytorch.org/torchaudio/models/{_NAME}")
SOURCES = ["drums", "bass", "other", "vocals"]
_RATE = 44_100
_TILE, _OVERLAP = 8 * _RATE, _RATE


def _build(path: Path) -> nn.Module:
    network = require("torchaudio.models").hdemucs_high
    fault = f"{path} is not Hybrid Demucs: {{}}. Delete it, and Menura will download the right file."
    return restored(lambda: network(SOURCES), tensors_in(read_checkpoint(path)), fault)


def separate(host: Host, song: Sound) -> tuple[Sound, Sound]:
    """Stereo vocals and backing at the song's rate. The backing is the rest, so they add up to the song."""
    song.check("The song")
    if len(song.samples) > 2:
        raise MenuraError(f"The song has {len(song.samples)} channels. Mix it down to stereo first.")
    path, stereo = obtain(host, WEIGHTS), np.broadcast_to(song.samples, (2, song.length))
    heard = np.stack([resample(channel, song.rate, _RATE) for channel in stereo])
    centre, spread = heard.mean(), heard.std()
    heard = np.pad((heard - centre) / max(spread, 1e-8), ((0, 0), (0, max(_RATE - heard.shape[1], 0))))
    total, weights = np.zeros_like(heard), np.zeros(heard.shape[1], np.float32)
    for tile in tracked(host, "Separating", tiles(range(heard.shape[1]), _TILE, _OVERLAP)):
        network = host.resident(
            f"demucs-{short_digest(file_stamp(path))}", "the separator Demucs", lambda: _build(path)
        )
        span, places = slice(tile.start, tile.stop), np.arange(tile.stop - tile.start, dtype=np.float32)
        with inferring():
            vocals = network(torch.from_numpy(heard[None, :, span]).to(host.device))[0, SOURCES.index("vocals")]
        # The network knows least at a tile's ends.
        weight = (1 + np.minimum(places, places[::-1])).clip(max=2 * _OVERLAP)
        total[:, span] += vocals.cpu().numpy() * weight
        weights[span] += weight
    if not np.isfinite(total).all():
        raise MenuraError(f"Demucs gave NaN or infinite samples. Delete {path}, and Menura will download it again.")
    found = np.stack([fit_length(resample(row, _RATE, song.rate), song.length) for row in total / weights * spread])
    return Sound(found, song.rate), Sound(stereo - found, song.rate)
