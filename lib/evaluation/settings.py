"""What a user can choose when scoring a voice or ranking checkpoints."""

from dataclasses import dataclass

from ..core.settings import Settings, setting


@dataclass(frozen=True)
class ScoreSettings(Settings):
    speaker: str = setting("0", "For a voice with several speakers: a number from 0, or a name.", advanced=True)
