"""Text of any length, in a speech model's voice."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ...audio.level import limit_peak
from ...audio.sound import MAX_HOURS, Samples, Sound
from ...core.devices import inferring
from ...core.errors import MenuraError
from ...core.host import Host, Quiet
from ...core.progress import tracked
from ...dataset.alignment import align
from ...dataset.store import Clip, Dataset
from ...features.phones import PAUSES, START, Phone, check_language, phones_of, phrases_of
from ...pipeline.settings import SpeakSettings
from ...voices.models import SpeechModel
from ...voices.voice import speaker_index
from ..vocoder.consumers import MelPredictor
from ..vocoder.generate import vocode

# About eight seconds, which is as long as most training clips get.
_MOST_PHONES = 100
_LONGEST_PHONE_FRAMES = 60
_BREATH_SECONDS = 0.25


def _sentences(text: str) -> Iterator[list[Phone]]:
    """One that runs on is cut at a comma, or failing that between words."""
    phrases, sentence = phrases_of(text), [START]
    for phrase, phones in zip(phrases, phones_of([phrase.text for phrase in phrases]), strict=True):
        if len(sentence) > 1 and len(sentence) + len(phones) > _MOST_PHONES:
            yield sentence
            sentence = [START]
        for phone in phones:
            if len(sentence) > _MOST_PHONES and (phone.starts_word or len(sentence) > 2 * _MOST_PHONES):
                yield [*sentence, Phone(",")]
                sentence = [START]
            sentence.append(phone)
        sentence.append(Phone(phrase.pause))
        if phrase.pause != ",":
            yield sentence
            sentence = [START]
    yield sentence


def speak(model: SpeechModel, host: Host, text: str, settings: SpeakSettings) -> Sound:
    config = model.network.config
    check_language(settings.language)
    speaker, rate = speaker_index(settings.speaker, config.speakers, f"The model '{model.name}'"), config.scale.mel.rate
    sentences = [phones for phones in _sentences(text) if any(phone.name not in PAUSES for phone in phones)]
    if not sentences:
        raise MenuraError("The text has nothing to say. Type some words.")
    if sum(map(len, sentences)) > 10 * 3600 * MAX_HOURS * settings.speed:
        raise MenuraError(f"The text would take over {MAX_HOURS} hours to say. Split it into parts.")
    generator, pause = torch.Generator().manual_seed(settings.seed), int(_BREATH_SECONDS * rate / settings.speed)
    with inferring():
        said = [
            np.pad(_say(host, model, phones, speaker, settings.speed, generator), (0, pause))
            for phones in tracked(host, "Speaking", sentences)
        ]
    return Sound(limit_peak(np.concatenate(said)[:-pause])[None], rate)


def _say(
    host: Host, model: SpeechModel, phones: Sequence[Phone], speaker: int, speed: float, generator: torch.Generator
) -> Samples:
    network = model.placed(host).network
    encoding, durations = network.encode_sentence(phones, speaker)
    # Rounding the ends rather than the lengths keeps the speed true. No phone may vanish.
    ends = ((durations.clamp_max(_LONGEST_PHONE_FRAMES) / speed).cumsum(0) + 0.5).long()
    sound = network.decode_sentence(encoding, ends.diff(prepend=ends.new_zeros(1)).clamp_min(1))
    audio = vocode(Quiet(host), lambda: model.placed(host).network.vocoder, sound, generator)
    fade = np.linspace(0, 1, network.config.scale.mel.hop, dtype=np.float32)
    audio[: len(fade)] *= fade
    audio[-len(fade) :] *= fade[::-1]
    return audio


def predict_mels(model: SpeechModel, host: Host, dataset: Dataset, clips: Sequence[Clip]) -> MelPredictor:
    """In time with the clips' audio. Those that align badly are left out."""
    utterances, speakers = align(host, dataset) if clips else {}, model.network.config.speakers

    def predict(clip: Clip) -> Tensor:
        network, said = model.placed(host).network, utterances[clip.id]
        name = dataset.speakers[clip.speaker] if dataset.speakers else None
        encoding, _ = network.encode_sentence(said.phones, speakers.index(name) if name in speakers else 0)
        return network.decode_sentence(encoding, torch.tensor(said.durations)).mel

    return [clip for clip in clips if clip.id in utterances], predict
