"""The errors that users are meant to read."""

import importlib
import traceback
from typing import Any


class MenuraError(Exception):
    """A fault that the user can fix. The message names the cause and the cure."""


class BrokenPackage(MenuraError):
    """No fault of the file at hand, so a job on many files must stop rather than list each as bad."""


class UnusableFile(MenuraError):
    """The message is `fault` with `reason` in place of its last {}; an earlier one may be part of a file's name."""

    def __init__(self, fault: str, reason: str) -> None:
        super().__init__(reason.join(fault.rsplit("{}", 1)))
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        """Under torchrun, rank 0 sends its errors to the others."""
        return MenuraError, self.args


class Cancelled(BaseException):
    """The user asked to stop. Not an Exception, so that no error handler mistakes it for a fault."""


def one_line(error: BaseException, limit: int = 200) -> str:
    """The gist of a library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit].rstrip(".") if lines else type(error).__name__


def require(module: str, package: str | None = None) -> Any:
    """Import a heavy or fragile library on first use, so that a broken one never hides the nodes."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # One that was built for another NumPy or PyTorch fails in many ways.
        wanted, culprit = module.partition(".")[0], _culprit(error) or module.partition(".")[0]
        name = package if package and culprit == wanted else culprit
        if name.startswith("torch"):
            # Transformers imports torchaudio and torchvision if they are there. Plain pip could replace the user's
            # PyTorch with a build that has no CUDA.
            cure = "Install the build that matches your PyTorch, with the command that pytorch.org gives for it."
        else:
            upgrade = "" if isinstance(error, ModuleNotFoundError) else "--upgrade "
            cure = f"Run this with the Python that runs Menura: python -m pip install {upgrade}{name}"
        raise BrokenPackage(f"The Python package '{name}' is missing or broken ({one_line(error)}). {cure}") from error


def _culprit(error: Exception) -> str | None:
    """The package that is absent, or else the innermost whose import was under way: numba, say, within librosa."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return error.name.partition(".")[0]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>"]
    return frames[-1].f_globals["__name__"].partition(".")[0] if frames else None
