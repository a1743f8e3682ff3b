"""The vocoder that a flow or tts run depends on: the one that was given, or one that it trains first."""

from dataclasses import replace
from pathlib import Path

from ..core.errors import MenuraError
from ..core.files import file_sha256
from ..core.host import Host
from ..core.settings import AUTO
from ..voices.models import VocoderModel, model_file
from .budget import Budget
from .settings import TrainSettings

# Its own vocoder gets a fifth of the run's minutes, but gains little beyond this.
_MOST = Budget(steps=20_000, minutes=10)
_SHARE = 0.2


def given_vocoder_path(host: Host, settings: TrainSettings) -> Path | None:
    if settings.vocoder == AUTO:
        return None
    path = host.find_model("bases", settings.vocoder)
    path = path and model_file(path)
    if path is None or not path.is_file():
        raise MenuraError(f"There is no vocoder {settings.vocoder!r}. Check its name, or set 'vocoder' to auto.")
    return path


def given_vocoder(host: Host, settings: TrainSettings) -> VocoderModel | None:
    path = given_vocoder_path(host, settings)
    return VocoderModel.load(path) if path else None


def vocoder_digest(host: Host, settings: TrainSettings) -> str | None:
    path = given_vocoder_path(host, settings)
    return file_sha256(path) if path else None


def own_vocoder_folder(run_folder: Path) -> Path:
    return run_folder / "vocoder"


def own_vocoder_settings(settings: TrainSettings, budget: Budget) -> tuple[TrainSettings, Budget]:
    """The vocoder's request, and what is left of the `budget` after it."""
    minutes = min(_SHARE * budget.minutes, _MOST.minutes)
    shared = ("preset", "sample_rate", "mel_bands", "pitch", "precision", "seed", "note")
    request = TrainSettings(
        recipe="vocoder",
        decoder="source-filter",
        minutes=minutes,
        steps=min(budget.steps, _MOST.steps),
        keep="none",
        **{name: getattr(settings, name) for name in shared},
    )
    return request, replace(budget, minutes=budget.minutes - minutes)
