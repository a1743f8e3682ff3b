"""Training the quick voice from its base or from nothing, with light discriminators on a GPU or on request.

Content is standardised for each speaker, which removes much of the source's identity. Retrieval raises likeness, but
loses words when the voice's language is not the source's, so by default it takes only close matches.
"""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...audio.spectra import smoothing_window
from ...core.host import Host
from ...dataset.store import Dataset
from ...features.encoder_files import default_stream
from ...features.pitch import FINE_FCPE
from ...features.streams import Inputs
from ...losses.settings import TERMS
from ...nn.discriminators import MultiResolutionDiscriminator
from ...nn.source_filter import SourceFilterConfig
from ...nn.synthesizer import Frames
from ...training.budget import Budget
from ...training.gan_recipe import (
    ADVERSARIAL_LOSSES,
    RESOLUTIONS,
    WAVEFORM_LOSSES,
    light_discriminator,
    mel_resolutions,
)
from ...training.muon import Muon
from ...training.planning import contradiction
from ...training.recipe import Plan
from ...training.settings import NO_BASE, Request, VoiceSettings, choose_rate
from ...training.step import Step
from ...training.task import GENERATOR
from ...training.voice_recipe import Batch, VoiceRecipe
from ...voices.voice import Voice
from .base import base_config, load_base
from .model import QuickSynthesizer

# Width, blocks and batch size.
_PRESETS = {"small": (192, 5, 12), "full": (256, 8, 32)}
ENCODER, BASE = "wav2vec2", "menura-base"
# The result exaggerates for the sake of other people's speech. Training and validation do not.
_EXAGGERATED = {"content_gain": 1.25, "sharpening": 0.3, "consonant_lift": 0.4, "roughness_cut": 0.7}
_PLAIN: dict[str, Any] = {"content_gain": 1.0, "sharpening": 0.0, "consonant_lift": 0.0, "roughness_cut": 0.0}
# Muon's learning rate, as a multiple of the setting.
_MUON_SPEED = 3.5
_MEL_EMPHASIS = 0.5
# Of the last layer's initial weights.
_FIRST_SCALE = 0.05
# The base mumbles less, so it needs less of this.
_BASE_GAIN = 1.1
# By seconds of speech. Two cores take a minute in all for 30 s.
_CLONING_STEPS = {10: 75, 30: 190, 300: 600}


class QuickRecipe(VoiceRecipe):
    synthesizer: QuickSynthesizer
    own_base = BASE
    retrieval = 0.15
    max_index_size = 20_000

    @classmethod
    def priority(cls, on_gpu: bool, speakers: int, has_pretrained: bool) -> int:
        return 1

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, request: Request) -> Plan:
        (width, blocks, batch_size), rate = _PRESETS[request["preset"]], choose_rate(request, dataset)
        request = request.prefer(encoder=ENCODER, pitch=FINE_FCPE, sample_rate=rate, batch_size=batch_size)
        losses = WAVEFORM_LOSSES | {"mel": 45.0}
        has_own_losses = any(request[name] is not None for name in (*TERMS, "balancer"))
        if host.device.type == "cuda" and request["preset"] == "full" and not has_own_losses:
            request = request.prefer(**ADVERSARIAL_LOSSES, balancer="auto")
        # The base knows only its own encoder's features.
        request = request.prefer(base=BASE if request["encoder"] == ENCODER else NO_BASE)
        if request["base"] == BASE and request["encoder"] != ENCODER:
            raise contradiction("encoder", ENCODER)
        settings = request.resolve(VoiceSettings, losses, learning_rate=2e-3, critics_from=0.6, clip_norm=45.0)
        stream, bands = default_stream(host, settings.encoder), RESOLUTIONS[rate].envelope_bands
        inputs = Inputs((stream,), settings.pitch, pitch_filled=True, standardised=True, energy=True, gated=True)
        config = asdict(SourceFilterConfig(rate, stream.width, width, blocks, bands)) | _EXAGGERATED
        if settings.base == BASE:
            config = asdict(base_config(rate, bands)) | _EXAGGERATED | {"content_gain": _BASE_GAIN}
        model = {"inputs": asdict(inputs), "synthesizer": config, "muon_speed": _MUON_SPEED}
        return Plan(settings, model | {"critics": light_discriminator(rate, settings.preset)})

    @classmethod
    def fine_tuned(cls, fresh: dict[str, Any], base: dict[str, Any], changed: Request) -> dict[str, Any]:
        """Muon would soon leave nothing of the base's weights, and the two could not be blended."""
        return super().fine_tuned(fresh, base, changed) | {"muon_speed": 0}

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: VoiceSettings) -> Budget:
        if settings.base == NO_BASE:
            return Budget(steps=20_000, minutes=10)
        # From a base, the held-out error stops falling after 2,000 steps. Only discriminators make use of more.
        return Budget(steps=10_000 if settings.is_adversarial else 2_000, minutes=10)

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self._config = SourceFilterConfig.from_json(plan.model["synthesizer"])
        self.synthesizer = QuickSynthesizer(replace(self._config, **_PLAIN))
        # Random envelopes are jagged, and what the loss cannot see of that, between the harmonics, would stay.
        for values in self.synthesizer.to_envelopes.parameters():
            values.detach().mul_(_FIRST_SCALE)
        # Only the base and what grew from it are causal.
        if self._config.causal:
            self.retrieval, self.close_matches = 0.0, True
            # This layer has learned to ignore who speaks, and one speaker would teach it their accent.
            self.synthesizer.from_content.requires_grad_(self.inputs.content[0].encoder != ENCODER)
        self._muon_speed = plan.model.get("muon_speed", 0)
        self.assemble(
            self.synthesizer, MultiResolutionDiscriminator(**plan.model["critics"]), mel_resolutions(self.rate)
        )

    def load_base(self) -> None:
        if self.settings.base == BASE:
            load_base(self.synthesizer)
        else:
            super().load_base()

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        if not self._muon_speed or network is not self.networks[GENERATOR]:
            return super().optimizer(network)
        hidden = (self.synthesizer.from_content, *self.synthesizer.body.modules())
        matrices = [layer.weight for layer in hidden if isinstance(layer, nn.Linear)]
        return Muon(network, matrices, self._muon_speed, **self.adamw, fused=self.can_fuse)

    def generate(self, batch: Batch, step: Step) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        fake, second_sample = render_twice(self.synthesizer, self.with_dropout(batch.frames, step), step)
        return batch.audio, fake, {"mel": self.mel_loss(batch.audio, fake, _MEL_EMPHASIS, second_sample)}

    def result(self, name: str) -> Voice:
        voice = super().result(name)
        voice.network.config = self._config
        return voice


def cloning_settings(seconds: float) -> dict[str, Any]:
    steps = np.interp(seconds, list(_CLONING_STEPS), list(_CLONING_STEPS.values()))
    return {"recipe": "quick", "preset": "small", "steps": round(steps)}


def render_twice(network: QuickSynthesizer, frames: Frames, step: Step) -> tuple[Tensor, Tensor]:
    """With different noise, for the energy distance. Only the first has a gradient."""
    envelopes = network.envelopes(replace(frames, energy=augment_energy(frames.energy, step)))
    tone, noise_gain = network.source_filter.parts(envelopes, frames.f0, frames.voiced, frames.phase)
    mix = network.source_filter.mix
    return mix(tone, noise_gain, step.noise), mix(tone.detach(), noise_gain.detach(), step.noise)


_WOBBLE = 1.2
_WOBBLE_FRAMES = 15
_TAIL_FRAMES = 30
_SLOWEST_DECAY_FRAMES = 6
# The largest share of the power that comes from the room's tail.
_MOST_TAIL = 0.6
# In ln RMS.
_QUIETEST_FLOOR = -7.0
_LOUDEST_FLOOR = -2.5


def augment_energy(energy: Tensor, step: Step) -> Tensor:
    """[batch, frames] of ln RMS, with a slow wobble of about 3 dB, a room's tail and a floor of noise, as other
    speakers and rooms have. The voice then takes the fine course of loudness from the content, in its own way."""
    decay, tail_share, floor = step.uniform(3, 1).unbind(1)
    window = smoothing_window(_WOBBLE_FRAMES, energy.device)
    wobble = (_past(step.noise(energy), _WOBBLE_FRAMES, "circular") * window).sum(-1)
    power = (2 * (energy + _WOBBLE * wobble)).exp()
    ages = torch.arange(_TAIL_FRAMES - 1, -1, -1, device=energy.device)
    response = (-ages / (1 + (_SLOWEST_DECAY_FRAMES - 1) * decay)).softmax(-1)
    tail = (_past(power, _TAIL_FRAMES, "replicate") * response[:, None]).sum(-1)
    noise = (2 * (_QUIETEST_FLOOR + (_LOUDEST_FLOOR - _QUIETEST_FLOOR) * floor.sqrt())).exp()
    return (torch.lerp(power, tail, _MOST_TAIL * tail_share.square()) + noise).log() / 2


def _past(values: Tensor, frames: int, padding: str) -> Tensor:
    """Each frame with those before it, [batch, frames, `frames`]."""
    return functional.pad(values, (frames - 1, 0), padding).unfold(-1, frames, 1)
