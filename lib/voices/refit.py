"""A flow voice or a speech model with another vocoder in place of its own."""

import copy
from typing import Any, TypeVar

import torch

from ..core.errors import MenuraError
from ..core.files import short_digest
from ..models.flow import FlowSynthesizer
from .models import SpeechModel, VocoderModel
from .voice import Voice

Vocoded = TypeVar("Vocoded", Voice, SpeechModel)


def with_vocoder(model: Vocoded, vocoder: VocoderModel | None) -> Vocoded:
    """Copies, because a host moves and frees each of its networks alone."""
    if vocoder is None:
        return model
    name = model.info.name if isinstance(model, Voice) else model.name
    if isinstance(model, Voice) and not (
        isinstance(model.synthesizer, FlowSynthesizer) and model.synthesizer.config.scale
    ):
        raise MenuraError(f"The voice '{name}' takes no vocoder; only flow voices do. Leave the vocoder out.")
    with torch.inference_mode(False):
        changed = copy.deepcopy(model).cpu()
        network: Any = changed.synthesizer if isinstance(changed, Voice) else changed.network
        vocoder.check_fits(network.config.scale.mel, f"'{name}'")
        network.use_vocoder(copy.deepcopy(vocoder.network).cpu())
    changed.key = f"refitted-{short_digest(model.key, vocoder.key)}"
    return changed
