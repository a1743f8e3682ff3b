"""One loaded page for all of these tests.

Each runs once, on the newest frontend. With --release, they run on the pinned one too, and under both node renderers.
"""

import functools
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from devkit.browser import opened_page
from devkit.pytest_plugin import RENDERERS
from support.media import video
from support.sounds import vowel, write

# ComfyUI's own scripts, under /assets, call outside while they start, which its policy then blocks. The newest page
# asks for files that a new user lacks, and after a reload logs any event that arrives before it has the plugins.
# The browser logs the answer that makes a panel ask before it replaces a file.
THE_PAGES_OWN = re.compile(
    r"^(Connecting to|Fetch API cannot load) .*Content Security Policy.* http://[^/]+/assets/\S+$"
    r"|status of 404 .*/api/userdata|Unknown message type menura\.|status of 409 .*/menura/upload"
)


@pytest.fixture(scope="package", params=RENDERERS)
def renderer(request):
    return request.param


@pytest.fixture(scope="module")
def comfy(renderer, request):
    return request.getfixturevalue(f"{renderer.partition('-')[0]}_comfy")


@pytest.fixture(scope="package")
def page_of():
    """A server's page stays open until another's is asked for, since loading one takes long."""
    with ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def opened(comfy):
            stack.close()
            write(comfy.base / "input/speech.wav", vowel(1))
            # Without one, ComfyUI's Load Video asks for the file 'undefined'.
            video(comfy.base / "input/any.mp4")
            return stack.enter_context(opened_page(comfy.client))

        yield opened


@pytest.fixture(scope="module")
def page(comfy, renderer, page_of):
    page, is_vue = page_of(comfy), renderer.endswith("vue")
    page.evaluate("isVue => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', isVue)", is_vue)
    page.wait_for_function("isVue => LiteGraph.vueNodesMode === isVue", arg=is_vue)
    return page


@pytest.fixture(autouse=True)
def no_console_error(page):
    errors = []

    def note(message):
        text = f"{message.text} {message.location['url']}"
        if message.type == "error" and not THE_PAGES_OWN.search(text):
            errors.append(text)

    page.on("console", note)
    page.on("pageerror", errors.append)
    yield errors
    page.remove_listener("console", note)
    assert errors == []


@pytest.fixture
def voice(comfy, quick_voice_path):
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/shown.safetensors")).name
