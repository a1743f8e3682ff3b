"""Text to speech: SpeedySpeech on aligned phones, with pitch for its vocoder."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...audio.sound import Sound
from ...core.errors import MenuraError
from ...core.files import write_bytes
from ...core.host import Host, Quiet
from ...dataset.alignment import Utterance, align
from ...dataset.store import Dataset
from ...features.phones import ENGLISH, PHONES, TONES, check_installed, check_language
from ...inference.settings import SpeakSettings
from ...inference.speak import speak
from ...losses.speech import duration_loss, masked_l1, ssim_loss
from ...models.acoustics import PROSODY_CHANNELS
from ...models.speedy_speech import Dropout, SpeechConfig, TextToSpeech
from ...voices.models import RESULT_NAME, SpeechModel, VocoderModel
from ..budget import Budget
from ..recipe import GENERATOR, Objective, Plan, Recipe
from ..settings import TrainSettings
from ..step import Step
from .choices import chosen, with_losses
from .mel_choices import measure_scale, untrained_vocoder, with_mel
from .tts_batches import SpeechBatch, SpokenClips


@dataclass(frozen=True)
class _Preset:
    encoder_dilations: Sequence[int]
    decoder_dilations: Sequence[int]
    batch_size: int
    window_frames: int
    budget: Budget


_PRESETS = {
    "small": _Preset((1, 2, 1), (1, 3, 9, 1, 3, 1), 16, 140, Budget(minutes=40)),
    "full": _Preset((1, 3, 9, 27) * 2 + (1, 1), (1, 3, 9, 27) * 4 + (1, 1), 64, 1000, Budget(steps=40_000)),
}
_WIDTH = 128
_DROPOUT = 0.15
_VALIDATION_WINDOWS = 48
_SAMPLE_TEXT = "The ferry leaves at seven, so bring a warm coat."


class TtsRecipe(Recipe):
    result_name = RESULT_NAME
    needs_vocoder = True
    adamw: ClassVar = {"betas": (0.9, 0.99), "weight_decay": 0.05}

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        check_language(settings.language)
        check_installed()
        settings, mel = with_mel(host, dataset, settings)
        preset, scale = _PRESETS[settings.preset], measure_scale(host, dataset, mel, settings.pitch)
        settings = chosen(settings, batch_size=preset.batch_size, learning_rate=2e-3)
        settings = with_losses(settings, {"mel": 1.0}, clip_norm=1.0, ema=0.999)
        dilations = (preset.encoder_dilations, preset.decoder_dilations)
        config = SpeechConfig(ENGLISH, PHONES, TONES, dataset.speakers or ("0",), _WIDTH, *dilations, scale)
        return Plan(settings, {"network": asdict(config)})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return _PRESETS[settings.preset].budget

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        speech = self._speech = TextToSpeech(SpeechConfig(**plan.model["network"]))
        if len(dataset.speakers) > len(speech.config.speakers):
            raise MenuraError("The base knows fewer speakers than the dataset has. Set 'base' to none.")
        speech.use_vocoder(untrained_vocoder(speech.config.scale.mel, self.settings.pitch))
        speech.coder.to(host.device)
        self.networks = nn.ModuleDict({GENERATOR: speech.acoustic})
        self.loss_weights = {GENERATOR: {"mel": self.settings.mel, "ssim": 1.0, "duration": 1.0, "pitch": 0.3}}
        self._frames, self._utterances = _PRESETS[self.settings.preset].window_frames, dict[str, Utterance]()

    def take_vocoder(self, vocoder: VocoderModel) -> None:
        vocoder.check_fits(self._speech.config.scale.mel, "this run")
        self._speech.use_vocoder(vocoder.network)

    def load_result(self, result: SpeechModel) -> None:
        self._speech.acoustic.load_state_dict(result.network.acoustic.state_dict())

    def load_data(self, trial: bool, first: float = 0.0) -> None:
        """Even a trial aligns everything, since that is where faults are."""
        self._utterances = self._utterances or align(self.host, self.dataset)
        training, held_out = (
            [clip for clip in self.dataset.clips(held) if clip.id in self._utterances] for held in (False, True)
        )
        if not held_out and training[1:]:
            held_out = [training.pop()]
            if trial:
                self.host.notify("No held-out clip aligns with its transcript, so another is held out in their place.")
        if not (training and held_out):
            raise MenuraError(
                "Too few clips align with their transcripts. Check that the recordings are English speech, and "
                "correct the transcripts or add recordings."
            )
        self._training, self._held_out = (
            SpokenClips(
                self.host,
                self.dataset,
                clips[: 2 if trial else None],
                self._utterances,
                self._speech,
                self.settings.pitch,
                first,
            )
            for clips in (training, held_out)
        )

    def draw_batch(self, step: Step) -> SpeechBatch:
        return self._training.batch(step.integers(self._training.tape.frames).tolist(), self._frames)

    def _terms(self, batch: SpeechBatch, drop: Dropout, drop_channels: Dropout) -> dict[str, Tensor]:
        network = self._speech.acoustic
        encoding, log_durations = network.encode(batch.phones, batch.tones, batch.speaker, drop)
        predicted = network.decode(encoding, batch.timeline, batch.mask, drop_channels)
        mels, prosody = (
            [part[..., channels] for part in (batch.packed, predicted)]
            for channels in (slice(-PROSODY_CHANNELS), slice(-PROSODY_CHANNELS, None))
        )
        return {
            "mel": masked_l1(mels[0], mels[1], batch.mask),
            "ssim": ssim_loss(mels[0], mels[1], batch.mask),
            "duration": duration_loss(batch.durations, log_durations, batch.phones > 0),
            "pitch": masked_l1(prosody[0], prosody[1], batch.mask),
        }

    def objectives(self, batch: SpeechBatch, step: Step) -> Iterator[Objective]:
        def drop(hidden: Tensor, frames: int) -> Tensor:
            return hidden * (step.uniform(frames, hidden.shape[2]) >= _DROPOUT) / (1 - _DROPOUT)

        yield Objective(
            GENERATOR, self._terms(batch, lambda hidden: drop(hidden, hidden.shape[1]), lambda hidden: drop(hidden, 1))
        )

    def validate(self) -> dict[str, float]:
        places = self._held_out.tape.spread_starts(self._frames // 2, _VALIDATION_WINDOWS)
        batches = (self._held_out.batch(places[first : first + 8], self._frames) for first in range(0, len(places), 8))
        found = [self._terms(batch, torch.clone, torch.clone) for batch in batches]
        terms = {name: mean(float(one[name]) for one in found) for name in found[0]}
        return {"loss": sum(self.loss_weights[GENERATOR][name] * value for name, value in terms.items()), **terms}

    def samples(self) -> dict[str, Sound]:
        clip, model = max(self._held_out.tape.clips[:8], key=lambda clip: clip.frames), self.result("in training")
        rate, chosen = self._speech.config.scale.mel.rate, SpeakSettings(speaker=str(clip.speaker))
        try:
            texts = {"held-out": self._utterances[clip.id].text, "new-text": _SAMPLE_TEXT}
            spoken = {name: speak(Quiet(self.host), model, text, chosen) for name, text in texts.items()}
        finally:
            self.host.release(model.key)
        return {"original": Sound(self.dataset.read(clip, rate)[None], rate), **spoken}

    def try_result(self) -> None:
        self.samples()

    def result(self, name: str) -> SpeechModel:
        speech = copy.deepcopy(self._speech).cpu().requires_grad_(False)
        if len(self.dataset.speakers) == len(speech.config.speakers):
            speech.config = replace(speech.config, speakers=self.dataset.speakers)
        return SpeechModel(speech, name, self.settings.note)

    def write_result(self, path: Path, name: str) -> None:
        write_bytes(path, self.result(name).encode())
