"""What a user can choose when converting."""

from dataclasses import dataclass

from ..core.settings import AUTO, MAX_SEED, Settings, setting
from ..features.pitch import TRACKERS


@dataclass(frozen=True)
class ConvertSettings(Settings):
    shift: float = setting(
        0.0,
        "Pitch shift in semitones; 12 is an octave up. Any value but 0 replaces the automatic shift.",
        limits=(-36, 36),
        step=0.5,
    )
    auto_shift: str = setting(
        "speech",
        "Used while shift is 0. 'speech' moves the pitch to the voice's own. 'song' moves it by whole octaves, "
        "which keeps the key. 'off' keeps it.",
        choices=("speech", "song", "off"),
    )
    retrieval: float = setting(
        0.5,
        "How much of each sound is replaced by its closest matches in the voice's recordings. More is nearer "
        "to the voice's accent; less keeps words clearer.",
        limits=(0, 1),
        step=0.05,
    )
    protect: float = setting(
        0.67,
        "How much of the retrieval is undone on consonants and breaths, which it can garble. "
        "This is 1 minus RVC's 'protect'.",
        limits=(0, 1),
        step=0.01,
        advanced=True,
    )
    follow_loudness: float = setting(
        0.75,
        "How closely the result follows the input's loudness over time. This is 1 minus RVC's 'rms_mix_rate'.",
        limits=(0, 1),
        step=0.05,
        advanced=True,
    )
    seed: int = setting(
        0,
        "Chooses the breath noise. The same seed gives the same result.",
        limits=(0, MAX_SEED),
        advanced=True,
    )
    pitch: str = setting(
        AUTO,
        "Pitch tracker. 'auto' takes the one that the voice was trained with.",
        choices=(AUTO, *TRACKERS),
        advanced=True,
    )
    speaker: str = setting("0", "For a voice with several speakers: a number from 0, or a name.", advanced=True)
    output_rate: str = setting(
        AUTO,
        "Sample rate of the result: the input's, the voice's, or with 'auto' the higher of the two.",
        choices=(AUTO, "input", "voice"),
        advanced=True,
    )
    precision: str = setting(
        AUTO,
        "Number format of the networks. bf16 and fp16 are faster on hardware that has them; 'auto' is fp32.",
        choices=(AUTO, "fp32", "bf16", "fp16"),
        advanced=True,
    )
