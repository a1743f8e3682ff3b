"""Which tests run, and how they are shared among pytest-xdist's workers. pyproject.toml loads this."""

import gc
import os
import signal
from collections.abc import Iterator

import pytest

RENDERERS = ("pinned-canvas", "pinned-vue", "newest-canvas", "newest-vue")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--release", action="store_true", help="add the checks that only a release needs")


def pytest_configure() -> None:
    # A shell's background jobs ignore Ctrl-C, and so would the processes that tests send it to.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests() -> Iterator[None]:
    """Imports make a million objects that never become garbage, and each full collection would visit them all."""
    gc.disable()
    yield


def pytest_collection_finish() -> None:
    gc.freeze()
    gc.enable()


def pytest_xdist_setupnodes() -> None:
    """Workers and their children inherit this. They fill the cores already."""
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    gc.enable()


def _needs_comfyui(item: pytest.Item) -> bool:
    return item.path.is_relative_to(item.config.rootpath / "tests/comfyui")


def _group(item: pytest.Item) -> str:
    """A file stays on one worker, and so do the tests that share a ComfyUI."""
    if _needs_comfyui(item):
        return "browser" if item.path.parent.name == "test_browser" else "comfyui"
    return item.nodeid.partition("::")[0]


def _is_wanted(item: pytest.Item) -> bool:
    is_release = item.config.getoption("release")
    if item.get_closest_marker("release"):
        return is_release
    if item.path.parent.name != "test_browser":
        return True
    marker = item.get_closest_marker("renderers")
    renderers = marker.args if marker else RENDERERS
    if not is_release:
        renderers = [name for name in renderers if name.startswith("newest")][:1]
    return any(name in item.name for name in renderers)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Iterator[None]:
    # So that the workers end together, ComfyUI's long groups go first, and the short files of audio/ last.
    items.sort(key=lambda item: (not _needs_comfyui(item), item.path.parent.name == "audio"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if _needs_comfyui(item):
            item.add_marker(pytest.mark.slow)
    yield
    # Only once pytest has grouped the tests by renderer, so that each frontend's page is loaded once.
    items[:] = filter(_is_wanted, items)
