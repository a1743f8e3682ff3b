"""The mels that a flow voice or a speech model predicts for a dataset's clips, in time with their audio."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...audio.spectra import MelConfig
from ...core.errors import MenuraError
from ...core.files import file_sha256
from ...core.host import Host
from ...dataset.alignment import align
from ...dataset.clip_files import ClipFiles
from ...dataset.feature_cache import FeatureCache
from ...dataset.store import Clip, Dataset
from ...features.streams import CONTENT_STRIDE, fill_unvoiced, standardise
from ...models.flow_field import Sampling
from ...models.frames import Frames, gaussian_noise
from ...models.source_filter import REFERENCE_HZ
from ...voices.load import load_voice
from ...voices.models import RESULT_NAME, SpeechModel, kind_of
from ...voices.settings import LoadSettings
from ...voices.voice import VOICE_FILE, Voice


@dataclass(frozen=True)
class Predictor:
    model: Voice | SpeechModel
    digest: str

    @classmethod
    def named(cls, host: Host, name: str) -> "Predictor":
        path = host.find_model("bases", name)
        files = [path / RESULT_NAME, path / VOICE_FILE, path] if path else []
        if not (file := next((file for file in files if file.is_file()), None)):
            raise MenuraError(f"There is no model {name!r} to take mels from. Check 'mels_from'.")
        is_speech = kind_of(file) == SpeechModel.kind
        return cls(SpeechModel.load(file) if is_speech else load_voice(file, LoadSettings()), file_sha256(file)[:12])

    @property
    def mel(self) -> MelConfig:
        if isinstance(self.model, Voice):
            return self.model.flow_for("convert").log_mel.config
        return self.model.network.config.scale.mel

    def predict(self, host: Host, dataset: Dataset, clips: Sequence[Clip]) -> tuple[ClipFiles, list[Clip]]:
        """Files of [frames, bands], and the clips that have one: a speech model leaves out those that align badly."""
        if isinstance(self.model, Voice):
            compute = _converter(host, dataset, self.model, clips)
        else:
            utterances = align(host, dataset)
            clips, compute = (
                [clip for clip in clips if clip.id in utterances],
                _reader(host, dataset, self.model, utterances),
            )
        files = ClipFiles(dataset, f"mels-{self.digest}-{dataset.version[:6]}")
        with torch.no_grad():
            files.fill(host, "Predicting mels", clips, lambda clip: compute(clip)[0].half().cpu())
        host.release(self.model.key)
        return files, list(clips)


def _converter(host: Host, dataset: Dataset, voice: Voice, clips: Sequence[Clip]) -> Callable[[Clip], Tensor]:
    features = FeatureCache(host, dataset, voice.info.inputs, voice.sample_rate)
    features.compute(clips)

    def convert(clip: Clip) -> Tensor:
        flow, heard = voice.placed(host).flow_for("convert"), features.load(clip)
        assert voice.content_moments is not None
        content = standardise(heard.content, voice.content_moments.cpu()).repeat_interleave(CONTENT_STRIDE, 0)
        streams = (content, fill_unvoiced(heard.f0, REFERENCE_HZ), (heard.f0 > 0).float(), heard.energy)
        frames = Frames(*(stream[None] for stream in (*streams, torch.tensor(0), torch.tensor(0.0))))
        return flow.predict(frames.to(host.device), gaussian_noise(torch.Generator().manual_seed(0)), Sampling()).mel

    return convert


def _reader(host: Host, dataset: Dataset, model: SpeechModel, utterances: dict) -> Callable[[Clip], Tensor]:
    config = model.network.config

    def read(clip: Clip) -> Tensor:
        network, said = model.placed(host), utterances[clip.id]
        name = dataset.speakers[clip.speaker] if dataset.speakers else None
        speaker = config.speakers.index(name) if name in config.speakers else 0
        encoding, _ = network.encode_sentence(said.phones, speaker)
        return network.decode_sentence(encoding, torch.tensor(said.durations)).mel

    return read
