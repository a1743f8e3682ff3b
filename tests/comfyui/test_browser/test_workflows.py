"""Templates, saved workflows and the search for nodes."""

import itertools
import json

import pytest
from playwright.sync_api import expect

from devkit.templates import FOLDER, NOTES, USERS_FILES, template_path
from support.pages import boxes_on_screen, needs_a_browser, open_prompt, open_template, open_workflow, prompt_of
from support.prompts import node
from support.surface import RELEASES

pytestmark = needs_a_browser
# On the canvas, Load Video grows once its preview has loaded.
SHOWS_ITS_VIDEO = "LiteGraph.vueNodesMode || app.graph.findNodesByType('LoadVideo').every(node => node.size[1] > 200)"


def test_every_template_is_listed_fits_a_small_screen_and_is_its_api_prompt(page, comfy, request):
    (listed,) = comfy.client.get("/workflow_templates").values()
    assert sorted(listed) == [template_path(name).stem for name in NOTES]
    assert {path.stem for path in (FOLDER / "api").iterdir()} == NOTES.keys()
    size = page.viewport_size
    request.addfinalizer(lambda: page.set_viewport_size(size))
    page.set_viewport_size({"width": 1366, "height": 768})
    for name in NOTES:
        path = template_path(name)
        open_template(page, path)
        graph, shipped = prompt_of(page), json.loads((FOLDER / f"api/{name}.json").read_bytes())
        assert path.with_suffix(".jpg").is_file()
        page.wait_for_function(SHOWS_ITS_VIDEO)
        boxes = boxes_on_screen(page)
        assert page.evaluate("app.canvas.ds.scale") >= 0.6, path.stem
        assert all(right <= 1366 and bottom <= 768 for _, _, right, bottom in boxes), path.stem
        for one, other in itertools.combinations(boxes, 2):
            assert any(one[axis + 2] <= other[axis] or other[axis + 2] <= one[axis] for axis in (0, 1)), path.stem
        assert page.evaluate("app.graph.nodes.every(node => node.type in LiteGraph.registered_node_types)")
        assert graph.keys() == shipped.keys()
        for key, item in shipped.items():
            wanted = item["inputs"] | USERS_FILES.get(item["class_type"], {})
            assert item["class_type"] in ("LoadAudio", "LoadVideo") or wanted.items() <= graph[key]["inputs"].items()


@pytest.mark.renderers("pinned-canvas", "newest-vue")
def test_a_workflow_saved_by_a_release_means_what_it_did(page):
    paths = [path for release in RELEASES for path in release.glob("workflows/*.json")]
    assert paths
    for path in paths:
        open_workflow(page, path)
        graph, stored = prompt_of(page), json.loads((path.parents[1] / "prompts" / path.name).read_bytes())
        # After 1.0, templates leave out the files that their prompts name.
        unset = {} if path.parents[1].name == "1.0" else USERS_FILES
        assert graph.keys() == stored.keys()
        for key, item in stored.items():
            wanted, found = item["inputs"] | unset.get(item["class_type"], {}), graph[key]["inputs"]
            assert item["class_type"] in ("LoadAudio", "LoadVideo") or wanted.items() <= found.items(), path
            assert not any(found.get(name) for name in {"anonymous", "choose_first"} - wanted.keys()), path


@pytest.mark.parametrize("words", ["RVC", "voice changer", "clone"])
def test_the_search_finds_the_nodes_by_their_users_words(page, words):
    open_prompt(page, {"1": node("MenuraEditPitch")})
    # A busy page takes a double click for two clicks, and then the words for shortcuts.
    page.evaluate("app.extensionManager.command.execute('Workspace.SearchBox.Toggle')")
    expect(page.get_by_role("dialog").locator("input:focus")).to_be_visible()
    page.keyboard.type(words)
    expect(page.get_by_role("dialog")).to_contain_text("Convert (Menura)")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
