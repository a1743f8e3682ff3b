"""The pipeline's stages, with networks that are prepared for a few frames at a time."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn

from ..core.devices import autocast
from ..core.errors import MenuraError
from ..core.host import Host
from ..nn.synthesizer import Synthesizer
from ..pipeline.settings import ConvertSettings
from ..pipeline.stages import Pipeline
from ..runtime.few_rows import Product, for_stream
from ..runtime.search import kept_scorers
from ..runtime.steps import await_uploads
from ..voices.voice import Voice
from .settings import LiveSettings


class LivePipeline(Pipeline):
    """All that a change replaces. It loads whatever would delay a step, unless the `earlier` one holds that.

    held  the stream's own copy of the voice, by that voice, and of each extractor's network, by its cache_name
    """

    def __init__(self, host: Host, voice: Voice, given: Mapping[str, Any], earlier: "LivePipeline | None") -> None:
        super().__init__(host, voice, ConvertSettings.among(given))
        if not self.inputs.content:
            raise MenuraError(f"The voice '{voice.name}' converts nothing. Choose one that was trained on speech.")
        self.chosen_voice, self.given, self.gate_power = voice, given, 10 ** (LiveSettings.among(given).gate / 10)
        self.analysis_key = self.inputs, self.settings.pitch
        self.synthesis_key = self.inputs, self.voice.network.live_context, self.settings.seed
        if host.device.type == "cpu":
            # The products with packed weights take nothing else.
            self.precision = "fp32"
        if earlier and earlier.voice is self.voice and earlier.settings.precision == self.settings.precision:
            # It may have overflowed.
            self.precision, self.synthesis_precision = earlier.precision, earlier.synthesis_precision
        loaders: dict[Hashable, Callable[[], nn.Module]] = {one.cache_name: one.network for one in self.encoders}
        if self.tracker and self.tracker.has_network:
            loaders[self.tracker.cache_name] = self.tracker.network
        loaders[self.voice] = lambda: self.voice.placed(host)
        held: dict[Hashable, Any] = earlier.held if earlier else {}
        self.held: dict[Hashable, Any] = {key: held.get(key) or for_stream(load()) for key, load in loaders.items()}
        index, is_cosine = self.held[self.voice].index_of(self.speaker), self.voice.info.search == "cosine"
        self._scorers = None if index is None else kept_scorers(self.voice, index, is_cosine, few_rows=True)
        await_uploads(host.device)

    def computing(self, precision: str) -> AbstractContextManager[object]:
        """Every step has the same shapes, so none is padded."""
        return autocast(precision, self.host.device)

    def network(self, voice: Voice) -> Synthesizer:
        return voice.network

    def scorers(self, voice: Voice, index: Tensor) -> list[Product] | None:
        return self._scorers
