"""Running a separator over a sound of any length, in tiles."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from ..audio.filters import fit_length, resample
from ..audio.sound import FRAME_RATE, Samples, Sound
from ..core.devices import inferring, to_device
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress, format_duration
from ..core.published import cure_for, mention_if_unpinned, opening
from ..core.tiling import Tile, crossfaded, in_blocks, tiles
from ..runtime.prepare import computing, default_precision, for_inference, speed_up
from ..runtime.shapes import block_frames, tiles_at_once
from .cache import keep_stem, read_stem, stem_path
from .registry import Separator

# A wait on a CPU that is longer than this is announced.
_LONG_SECONDS = 120
# More cores than this gain little.
_USEFUL_CORES = 8


def split(host: Host, separator: Separator, sound: Sound, label: str = "The song") -> tuple[Sound, Sound]:
    """The separator's stem and the rest, which add up to `sound`. Both are stereo, at its rate and length."""
    sound.check(label)
    if len(sound.samples) > 2:
        raise MenuraError(f"{label} has {len(sound.samples)} channels. Mix it down to stereo first.")
    path = stem_path(host, separator, sound)
    stem = read_stem(path)
    if stem is None:
        announce_wait(host, separator, sound.length / sound.rate)
        stem = stem_of(host, separator, sound)
        keep_stem(host, path, stem)
    return Sound(stem, sound.rate), Sound(sound.samples - stem, sound.rate)


def announce_wait(host: Host, separator: Separator, seconds: float) -> None:
    """Before so many `seconds` of sound are separated."""
    wait = seconds * separator.architecture.cpu_cost / min(torch.get_num_threads(), _USEFUL_CORES)
    if host.device.type == "cpu" and wait > _LONG_SECONDS:
        host.notify(f"On this CPU, {separator.title} will take roughly {format_duration(wait)}.")


def stem_of(host: Host, separator: Separator, sound: Sound) -> Samples:
    """[2, length], for a mono or stereo sound. Nothing is cached."""
    rate = separator.architecture.rate
    channels = [resample(channel, sound.rate, rate) for channel in sound.samples]
    length = max(len(channels[0]), rate)
    mixture = np.stack([fit_length(channels[0], length), fit_length(channels[-1], length)])
    del channels
    stem = _in_tiles(host, separator, mixture)
    return np.stack([fit_length(resample(channel, rate, sound.rate), sound.length) for channel in stem])


def _in_tiles(host: Host, separator: Separator, mixture: Samples) -> Samples:
    architecture, runner = separator.architecture, _Runner(host, separator)
    context = architecture.context
    laid = tiles(range(mixture.shape[1]), architecture.tile - 2 * context, context)
    stem, progress = np.zeros_like(mixture), Progress(host, "Separating")
    for block in in_blocks(laid, block_frames(host.device) * architecture.rate // FRAME_RATE):
        found = runner(mixture, block, lambda tile: progress.part(laid.index(tile), len(laid)))
        for tile, part in zip(block, found, strict=True):
            used = tile.kept_with(context)
            stem[:, used.start : used.stop] += crossfaded(part, tile, context)
    progress.update(1.0, "done")
    return stem


class _Runner:
    """Computes blocks of tiles, in half precision for as long as that gives finite samples."""

    def __init__(self, host: Host, separator: Separator) -> None:
        self._host, self._separator = host, separator
        self._precision = default_precision(host) if separator.architecture.takes_fp16 else "fp32"

    def __call__(self, mixture: Samples, block: Sequence[Tile], begin: Callable[[Tile], object]) -> Samples:
        """[tiles, 2, samples]. The block goes to the device once and comes back once. `begin` hears of each batch."""
        host, separator, start, found = self._host, self._separator, block[0].start, []
        key, label = f"separator-{separator.key}", f"the separator {separator.title}"
        network = for_inference(host.resident(key, label, self._build))
        audio = to_device(torch.from_numpy(mixture[:, start : block[-1].stop]), host.device)
        # Only now, so that the memory which is free is what the tiles can have.
        count = tiles_at_once(host.device, separator.architecture.tile_bytes)
        for first in range(0, len(block), count):
            begin(block[first])
            batch = [audio[:, tile.start - start : tile.stop - start] for tile in block[first : first + count]]
            with inferring(), computing(self._precision, host.device):
                found.append(network(torch.stack(batch)).float())
        stems = torch.cat(found).cpu().numpy()
        if np.isfinite(stems).all():
            return stems
        if self._precision == "fp32":
            raise MenuraError(
                f"{separator.title} gave NaN or infinite samples, so {separator.path} is damaged. "
                f"{cure_for(separator.path)}"
            )
        host.notify(f"{separator.title} overflowed in half precision, so it goes on in full precision, more slowly.")
        self._precision = "fp32"
        return self(mixture, block, begin)

    def _build(self) -> nn.Module:
        separator, published = self._separator, self._separator.published
        with opening(separator.path, published.sha256 if published else None) as pinned:
            network = separator.architecture.load(separator.path, pinned)
        if published:
            mention_if_unpinned(self._host, published, separator.path)
        if separator.remark:
            self._host.notify(separator.remark)
        speed_up(network, is_frozen=True)
        return network
