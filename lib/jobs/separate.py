"""A song's vocals and backing, by Hybrid Demucs, with the weights that torchaudio publishes."""

from pathlib import Path

import numpy as np
import torch

from ..audio.filters import fit_length, resample
from ..audio.sound import Sound
from ..core.devices import inferring
from ..core.errors import MenuraError
from ..core.files import file_stamp, short_digest
from ..core.host import Host
from ..core.progress import tracked
from ..core.published import WebFile, mention_if_unpinned, obtain, opening
from ..core.tensor_files import read_checkpoint
from ..core.tiling import faded, tiles
from ..core.weights import Renaming, load_network, tensors_in
from ..nn.demucs import RATE, SOURCES, Demucs

_NAME = "hdemucs_high_trained.pt"
WEIGHTS = WebFile(
    "separators",
    _NAME,
    f"https://download.pytorch.org/torchaudio/models/{_NAME}",
    334_697_255,
    "a004b2790d73ffeaa535db458a1a79b539dfdbafbccc31f275d07e632ebd7816",
)
# How that file names our tensors.
_NAMES: Renaming = (
    (r"^wave_down", "time_encoder"),
    (r"^wave_join", "time_encoder.4.conv"),
    (r"^band_down", "freq_encoder"),
    (r"^joint_down", "freq_encoder.4"),
    (r"^inner_down", "freq_encoder.5"),
    (r"^inner_up", "freq_decoder.0"),
    (r"^joint_up", "freq_decoder.1"),
    (r"^band_up\.(\d)", lambda found: f"freq_decoder.{int(found[1]) + 2}"),
    (r"^wave_split", "time_decoder.0"),
    (r"^wave_up\.(\d)", lambda found: f"time_decoder.{int(found[1]) + 1}"),
    (r"^bands", "freq_emb.embedding"),
    (r"\.shrink", ".conv"),
    (r"\.enlarge", ".conv_tr"),
    (r"\.gate", ".rewrite"),
    (r"\.first_norm", ".norm1"),
    (r"\.second_norm", ".norm2"),
    (r"\.branches", ".dconv.layers"),
)
# The norm of a level that is only a convolution.
_UNUSED = "time_encoder.4.norm1."
_TILE, _OVERLAP = 8 * RATE, RATE


def _build(host: Host, path: Path) -> Demucs:
    fault = f"{path} is not Hybrid Demucs: {{}}. Delete it, and Menura will download the right file."
    with opening(path, WEIGHTS.sha256) as pinned:
        stored = tensors_in(read_checkpoint(path, pinned))
        used = {name: tensor for name, tensor in stored.items() if not name.startswith(_UNUSED)}
        network = load_network(Demucs, used, fault, _NAMES, pinned)
    mention_if_unpinned(host, WEIGHTS, path)
    return network


def separate(host: Host, song: Sound) -> tuple[Sound, Sound]:
    """Stereo vocals and backing at the song's rate. The backing is the rest, so they add up to the song."""
    song.check("The song")
    if len(song.samples) > 2:
        raise MenuraError(f"The song has {len(song.samples)} channels. Mix it down to stereo first.")
    path, stereo = obtain(host, WEIGHTS), np.broadcast_to(song.samples, (2, song.length))
    mixture = np.stack([resample(channel, song.rate, RATE) for channel in stereo])
    centre, spread = mixture.mean(), mixture.std()
    mixture = np.pad((mixture - centre) / max(spread, 1e-8), ((0, 0), (0, max(RATE - mixture.shape[1], 0))))
    total, key = np.zeros_like(mixture), f"demucs-{short_digest(file_stamp(path))}"
    for tile in tracked(host, "Separating", tiles(range(mixture.shape[1]), _TILE, _OVERLAP)):
        network = host.resident(key, "the separator Demucs", lambda: _build(host, path))
        with inferring():
            stems = network(torch.from_numpy(mixture[None, :, tile.start : tile.stop]).to(host.device))
            vocals = stems[0, SOURCES.index("vocals")]
        used = tile.kept_with(_OVERLAP)
        fades = 2 * (tile.keep_start - used.start), 2 * (used.stop - tile.keep_stop)
        total[:, used.start : used.stop] += faded(
            vocals.cpu().numpy()[:, used.start - tile.start : used.stop - tile.start], *fades
        )
    if not np.isfinite(total).all():
        raise MenuraError(f"Demucs gave NaN or infinite samples. Delete {path}, and Menura will download it again.")
    found = np.stack([fit_length(resample(row, RATE, song.rate), song.length) for row in total * spread])
    return Sound(found, song.rate), Sound(stereo - found, song.rate)
