"""The environment variables that Menura reads. It sets none."""

from pathlib import Path
from typing import Any

from .errors import MenuraError, require


def environment() -> Any:
    """Their values, by their names in lower case."""

    class Variables(require("pydantic_settings", "pydantic-settings").BaseSettings):  # type: ignore[misc]
        # Where models are kept outside ComfyUI.
        menura_models: Path | None = None
        localappdata: Path | None = None
        xdg_cache_home: Path | None = None
        # Set by torchrun.
        local_rank: int | None = None
        world_size: int = 1
        phonemizer_espeak_library: Path | None = None

    try:
        return Variables(_env_ignore_empty=True)
    except require("pydantic").ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]).upper()
        raise MenuraError(f"The environment variable {name} cannot be {fault['input']!r}. Unset it.") from error
