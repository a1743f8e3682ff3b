"""From what a user gives as `separator` to a checkpoint on this machine."""

from collections.abc import Iterable
from pathlib import Path

import torch

from ..core.archives import MAX_MEMBER_BYTES
from ..core.errors import MenuraError
from ..core.files import file_sha256
from ..core.host import Host
from ..core.paths import files_under, unquoted
from ..core.published import ModelMissing, find_copy, obtain
from ..core.settings import AUTO
from ..core.tensor_files import refuse_other_formats
from .configs import CHECKPOINT_SUFFIXES, config_beside, described
from .registry import PURPOSES, SEPARATORS, Job, Known, Separator, names_for


def default_name(device: torch.device, job: Job = "vocals") -> str:
    if job != "vocals":
        return names_for(job)[0]
    return "demucs" if device.type == "cpu" else "mel-roformer"


def separator_named(host: Host, name: str = AUTO, job: Job = "vocals", optional: bool = False) -> Separator:
    """`name` is auto, a registered name or a checkpoint. Raises ModelMissing if a registered one cannot be had.
    For `optional`, see `obtain`."""
    name = unquoted(name)
    if name in (AUTO, ""):
        name = default_name(host.device, job)
    if known := SEPARATORS.get(name):
        _check_job(known.title, known.job, job)
        return _published(host, known, optional)
    path = host.find_model("separators", name)
    if not path or not path.is_file():
        raise MenuraError(
            f"There is no separator {name[:200]!r}. Choose {AUTO}, {', '.join(names_for(job))}, or a .ckpt or "
            f".safetensors file in {host.model_folder('separators')}."
        )
    separator = _from_file(path)
    _check_job(path.name, separator.job, job)
    return separator


def checkpoints_in(folders: Iterable[Path]) -> list[str]:
    """As `separator` takes them, but for the files of those that it takes by name."""
    known = {name.lower() for one in SEPARATORS.values() for name in (one.file.name, *one.copies)}
    return sorted(
        {
            path.relative_to(folder).as_posix()
            for folder in folders
            for path in files_under(folder, on_error=lambda error: None)
            if path.suffix.lower() in CHECKPOINT_SUFFIXES and not (path.parent == folder and path.name.lower() in known)
        }
    )


def _check_job(title: str, its_job: Job, job: Job) -> None:
    if its_job == job:
        return
    cure = f"Choose {' or '.join(names_for(job))}."
    if (its_job, job) == ("vocals", "lead") and title.lower().endswith(CHECKPOINT_SUFFIXES):
        cure += " If it is a karaoke model, put 'karaoke' into its name and its config's."
    raise MenuraError(f"{title} is for {PURPOSES[its_job]}, not for {PURPOSES[job]}. {cure}")


def _published(host: Host, known: Known, optional: bool) -> Separator:
    own = find_copy(host, known.file)
    copy = own or next(filter(None, (host.find_model("separators", name) for name in known.copies)), None)
    if known.downloads_unasked and (own or not copy):
        path = obtain(host, known.file, optional)
        if not own:
            host.notify(f"{known.title} was downloaded. Its licence is {known.licence}.")
        return Separator(known.title, known.job, known.architecture, path, known.file)
    if copy:
        return _standing_for(known, copy)
    raise ModelMissing(
        f"{known.title} is not on this machine. Its licence is {known.licence}, so Menura does not download it "
        f"unasked. To fetch it, run this in Menura's folder: python install.py --download {known.name} "
        f'--models "{host.model_folder("separators").parent}"'
    )


def _standing_for(known: Known, path: Path) -> Separator:
    """For a file that Menura would not download again."""
    if file_sha256(path) == known.file.sha256:
        return Separator(known.title, known.job, known.architecture, path, known.file)
    remark = f"{known.title} runs from {path}, which is not exactly the published file."
    return Separator(known.title, known.job, known.architecture, path, remark=remark)


def _from_file(path: Path) -> Separator:
    if path.suffix.lower() in (".yaml", ".yml"):
        raise MenuraError(f"{path.name} is a config. Choose the checkpoint that it came with.")
    if path.stat().st_size > MAX_MEMBER_BYTES:
        raise MenuraError(f"{path.name} is over {MAX_MEMBER_BYTES >> 30} GiB, which no separator is. Choose another.")
    with path.open("rb") as stream:
        refuse_other_formats(stream.read(64), path.name)
    # The published Mel-Band files have one shape for three jobs, so their content counts before any name.
    for known in SEPARATORS.values():
        if file_sha256(path) == known.file.sha256:
            return _standing_for(known, path)
    if config := config_beside(path):
        return described(path, config)
    for known in SEPARATORS.values():
        if path.name.lower() in (name.lower() for name in (known.file.name, *known.copies)):
            return _standing_for(known, path)
    raise MenuraError(
        f"{path.name} has no config beside it. If it is a Mel-Band or BS-RoFormer, save the config that came with "
        f"it as {path.with_suffix('.yaml')}. Otherwise it is damaged or is no separator: choose another."
    )
