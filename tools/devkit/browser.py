"""ComfyUI's page in a real Chromium."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import Page, sync_playwright

from .comfy_client import ComfyClient

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
PATIENCE = 180_000


def wait_until_ready(page: Page) -> None:
    page.wait_for_function("window.LiteGraph?.registered_node_types.MenuraConvert && window.app?.vueAppReady")
    page.wait_for_function("app.extensionManager.workflow.activeWorkflow && !app.extensionManager.spinner")


@contextmanager
def blank_page(width: int = 1900, height: int = 1100, flags: Sequence[str] = ()) -> Iterator[Page]:
    with sync_playwright() as playwright:
        # Headless, it would emulate a GPU, which is far slower than drawing without one.
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *flags])
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE)
        yield page
        browser.close()


@contextmanager
def opened_page(
    client: ComfyClient, width: int = 1900, height: int = 1100, flags: Sequence[str] = ()
) -> Iterator[Page]:
    client.post("/api/settings", {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    with blank_page(width, height, flags) as page:
        page.goto(f"http://{client.address}")
        wait_until_ready(page)
        yield page
