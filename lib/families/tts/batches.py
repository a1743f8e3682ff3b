"""Batches for text to speech: a window of one clip's frames, with the phones in and around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...audio.spectra import LogMel
from ...core.devices import to_device
from ...core.errors import MenuraError, require
from ...core.host import Host, array_cache
from ...dataset.alignment import Utterance
from ...dataset.feature_cache import FeatureCache
from ...dataset.store import Clip, Dataset
from ...dataset.windows import ClipSequence
from ...features.phone_times import STATES
from ...features.streams import Inputs, fill_unvoiced
from ..vocoder.acoustics import AcousticCoder, Acoustics
from .model import TextToSpeech, Timeline

# Twelve hours of mels.
_MEMORY_BYTES = 2**30


@dataclass(frozen=True)
class SpeechBatch:
    """phones, tones and durations are [batch, phones], and 0 on padding. `packed` [batch, frames, channels] are
    the acoustics, and `mask` [batch, frames] is 0 on their padding."""

    phones: Tensor
    tones: Tensor
    durations: Tensor
    speaker: Tensor
    timeline: Timeline
    packed: Tensor
    mask: Tensor


class SpokenClips:
    def __init__(
        self,
        host: Host,
        dataset: Dataset,
        clips: Sequence[Clip],
        utterances: Mapping[str, Utterance],
        speech: TextToSpeech,
        tracker: str,
        first: float,
    ) -> None:
        scale = speech.config.scale
        self._device, self._dataset, self._utterances, self._speech = host.device, dataset, utterances, speech
        self._features = FeatureCache(host, dataset, Inputs((), tracker), scale.mel.rate)
        self._features.compute(clips, first)
        self._log_mel, self._coder = LogMel(scale.mel), AcousticCoder(scale)
        self._pack = require("cachetools").cached(array_cache(_MEMORY_BYTES), lambda clip: clip.id)(self._packed)
        self.sequence = ClipSequence(clips, self._features.load)

    def _packed(self, clip: Clip) -> Tensor:
        scale, f0 = self._coder.scale, self._features.pitch(clip)
        mel = self._log_mel(torch.from_numpy(self._dataset.read(clip, scale.mel.rate))[None])[0].T
        return self._coder.pack(Acoustics(mel, fill_unvoiced(f0, scale.pitch), (f0 > 0).float())).half()

    def _example(self, position: int, frames: int) -> list[Tensor]:
        clip, middle = self.sequence.place_of(position)
        said, first = self._utterances[clip.id], max(min(middle - frames // 2, clip.frames - frames), 0)
        durations, window = torch.tensor(said.durations), slice(first, first + frames)
        if sum(said.durations) != clip.frames:
            raise MenuraError(f"The durations of {said.file} do not add up. Delete the dataset's folder alignments.")
        line, room = Timeline.of(durations), frames // STATES + 2
        phone = line.phone[0, window]
        earliest = max(min((int(phone[0] + phone[-1]) + 1 - room) // 2, len(durations) - room), 0)
        phones = torch.cat([self._speech.numbered(said.phones), durations[:, None]], 1)[earliest : earliest + room]
        timing = torch.stack([phone - earliest, line.offset[0, window], line.length[0, window]], 1)
        packed = self._pack(clip)[window]
        padded = (
            functional.pad(part, (0, 0, 0, size - len(part)))
            for part, size in ((phones, room), (timing, frames), (packed, frames))
        )
        return [*padded, torch.tensor(clip.speaker)]

    def batch(self, positions: Sequence[int], frames: int) -> SpeechBatch:
        """Windows around `positions` in the sequence. A shorter clip is padded."""
        examples = zip(*(self._example(position, frames) for position in positions), strict=True)
        phones, timing, packed, speaker = (to_device(torch.stack(parts), self._device) for parts in examples)
        (numbers, tones, durations), (phone, offset, length) = phones.unbind(2), timing.unbind(2)
        timeline = Timeline(phone, offset, length.clamp_min(1))
        return SpeechBatch(numbers, tones, durations, speaker, timeline, packed.float(), (length > 0).float())
