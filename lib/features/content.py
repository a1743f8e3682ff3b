"""Content encoders: what is said, with as little as possible of who says it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..audio.sound import Samples
from ..core.devices import fastest_precision
from ..core.errors import MenuraError
from ..core.files import file_sha256, short_digest
from ..core.host import Host
from ..core.published import mention_if_unpinned
from ..core.tiling import batches_by_length
from ..nn.wav2vec2 import WaveformEncoder
from ..runtime.prepare import for_inference
from .batches import in_batches
from .content_networks import load_encoder
from .encoder_files import locate_encoder
from .streams import ANALYSIS_HOP, CONTENT_STRIDE, ContentStream, Inputs

# What a batch of short clips holds: as much as one tile of a long one.
BATCH_FRAMES = 2_400
# Of its activations for one tile, in the first convolutions.
_TILE_BYTES = 400 * 2**20


def usual_precision(device: torch.device, inputs: Inputs) -> str:
    """Reduced only where a trained voice's scores were seen not to move."""
    is_proven = inputs.standardised and all(stream.encoder == "wav2vec2" for stream in inputs.content)
    return fastest_precision(device) if is_proven and device.type == "cpu" else "fp32"


class ContentEncoder:
    """The Extractor of one content stream: [samples] to [samples // 320, width]."""

    def __init__(self, host: Host, stream: ContentStream) -> None:
        self._host, self._stream = host, stream
        self._files = files = locate_encoder(host, stream.encoder)
        if stream.layer > files.layers or not (stream.projected or stream.width == files.width):
            raise MenuraError(
                f"The encoder '{stream.encoder}' has {files.layers} layers of width {files.width}, but the voice "
                f"needs layer {stream.layer} at width {stream.width}. Use the encoder that it was trained with."
            )
        identity = short_digest(file_sha256(files.weights), files.config, stream.layer, stream.projected)
        self.cache_name = f"content-{identity[:12]}"

    def network(self) -> nn.Module:
        return self._host.resident(self.cache_name, f"the encoder {self._stream.encoder}", self._build)

    def __call__(self, audio: Samples) -> Tensor:
        return self.each_of([audio])[0]

    def each_of(self, clips: Sequence[Samples]) -> list[Tensor]:
        """At the clips' own lengths, and on the CPU."""
        with torch.no_grad():
            found = self._together([torch.tensor(audio, device=self._host.device) for audio in clips])
        return [_rows_of(content, len(audio)).cpu() for content, audio in zip(found, clips, strict=True)]

    def extract(self, clips: Sequence[Tensor]) -> list[Tensor]:
        if self._host.device.type == "cpu":
            found = self._by_length(clips)
        else:
            network = self.network()
            # Transformers' WavLM computes its positions on the CPU, which a graph cannot hold.
            is_wavlm = isinstance(network, WaveformEncoder) and not network.can_stream
            found = in_batches(
                network, None if is_wavlm else self.cache_name, for_inference(network), clips, _TILE_BYTES
            )
        return [_rows_of(content, len(audio)) for content, audio in zip(found, clips, strict=True)]

    def _by_length(self, clips: Sequence[Tensor]) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for numbers in batches_by_length(range(len(clips)), lambda n: len(clips[n]), BATCH_FRAMES * ANALYSIS_HOP):
            self._host.check_cancelled()
            found.update(zip(numbers, self._together([clips[number] for number in numbers]), strict=True))
        return [found[number] for number in range(len(clips))]

    def _together(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Short clips of like length are far quicker together, and each one's result is as it would be alone."""
        network = for_inference(self.network())
        if isinstance(network, WaveformEncoder) and len(clips) > 1:
            return network.each_of(clips)
        return [network(audio[None])[0] for audio in clips]

    def _build(self) -> nn.Module:
        files = self._files
        network = load_encoder(files, self._stream)
        if files.published:
            mention_if_unpinned(self._host, files.published, files.weights)
        return network


def _rows_of(content: Tensor, samples: int) -> Tensor:
    """The convolutions are unpadded, so the last row may be missing."""
    rows = samples // (CONTENT_STRIDE * ANALYSIS_HOP)
    missing = max(rows - len(content), 0)
    return torch.cat([content[:rows], content[-1:].expand(missing, -1)]).float()
