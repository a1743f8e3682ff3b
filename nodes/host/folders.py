"""ComfyUI's folders, and Menura's within them."""

from pathlib import Path

import folder_paths

from ...lib.training.registry import FAMILIES

# Keys for extra_model_paths.yaml.
MODELS_KEY = "menura"
RECORDINGS_KEY = "menura_recordings"


def register_folders() -> None:
    folder_paths.add_model_folder_path(MODELS_KEY, str(comfy_models_folder() / "menura"))


def registered(key: str) -> list[Path]:
    paths = folder_paths.get_folder_paths(key) if key in folder_paths.folder_names_and_paths else []
    return list(map(Path, paths))


def comfy_models_folder() -> Path:
    return Path(folder_paths.models_dir)


def model_roots() -> list[Path]:
    return registered(MODELS_KEY)


def recording_roots() -> list[Path]:
    return [Path(folder_paths.get_input_directory()), *registered(RECORDINGS_KEY)]


def output_root() -> Path:
    return Path(folder_paths.get_output_directory()) / "menura"


def temporary_root() -> Path:
    return Path(folder_paths.get_temp_directory()) / "menura"


def user_root() -> Path:
    return Path(folder_paths.get_user_directory()) / "menura"


def voice_roots() -> list[Path]:
    other_packs = [
        comfy_models_folder() / name for one in FAMILIES.values() if one.foreign for name in one.foreign.folders
    ]
    return [*(root / "voices" for root in model_roots()), *model_roots(), *other_packs, output_root()]
