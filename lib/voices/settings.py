"""What a user can choose when loading a voice."""

from dataclasses import dataclass

from ..core.settings import AUTO, Settings, setting

NO_INDEX = "none"
SAMPLE_HELP = (
    "A few sentences in this voice, without music. A downloaded voice needs them once, to get an automatic shift."
)


@dataclass(frozen=True)
class LoadSettings(Settings):
    index: str = setting(
        AUTO, "Retrieval index. 'auto' takes the one that belongs to the voice, and 'none' goes without."
    )
    encoder: str = setting(
        AUTO,
        "Content encoder. 'auto' takes the one that the voice names. Otherwise: contentvec, wav2vec2, whisper, "
        "the Hugging Face id of one that you have downloaded, or a model in the encoders folder. It must be the one "
        "that the voice was trained with.",
        advanced=True,
    )
    unvoiced_pitch: str = setting(
        AUTO,
        "What an RVC voice was told of pitch between notes. Choose 'interpolated' for voices trained with "
        "the 2026 RVC WebUI. 'auto' is 'zero' unless the file says otherwise.",
        choices=(AUTO, "zero", "interpolated"),
        advanced=True,
    )
