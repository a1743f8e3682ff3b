"""The errors that users are meant to read."""

import importlib
from typing import Any


class MenuraError(Exception):
    """A fault that the user can mend. The message names the cause and the cure."""


class Cancelled(BaseException):
    """The user asked to stop. Not an Exception, so that no error handler mistakes it for a fault."""


def one_line(error: BaseException, limit: int = 200) -> str:
    """The gist of a library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit].rstrip(".") if lines else type(error).__name__


def is_missing_package(error: BaseException) -> bool:
    return isinstance(error.__cause__, ImportError)


def require(module: str, package: str | None = None) -> Any:
    """Import a heavy or fragile library on first use, so that a broken one never hides the nodes."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:
        package = package or module.partition(".")[0]
        raise MenuraError(
            f"The Python package '{package}' is missing or broken ({one_line(error)}). "
            f"Install it again with the Python that runs Menura: python -m pip install {package}"
        ) from error
