"""Working ComfyUI's page as a user does."""

import pytest
from playwright.sync_api import expect

from devkit.browser import CHROMIUM, PATIENCE

needs_a_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium or Chrome on the PATH")
expect.set_options(timeout=PATIENCE)


def open_workflow(page, path):
    page.evaluate("void (window.earlier = app.graph.nodes[0])")
    page.locator("#comfy-file-input").set_input_files(path)
    page.wait_for_function("app.graph.nodes[0] && app.graph.nodes[0] !== window.earlier && !app.configuringGraph")


def open_prompt(page, prompt):
    script = """async prompt => {
      await app.refreshComboInNodes();
      await app.loadApiJson(prompt, "prompt");
      app.graph.nodes.forEach((node, index) => node.pos = [100 + 450 * index, 160]);
      Object.assign(app.canvas.ds, {scale: 1, offset: [0, 0]});
      app.canvas.setDirty(true, true);
    }"""
    page.evaluate(script, prompt)


def set_widgets(page, node, **values):
    script = """([id, values]) => app.graph.getNodeById(id).widgets.filter(w => w.name in values)
      .forEach(w => { w.value = values[w.name]; w.callback?.(w.value) })"""
    page.evaluate(script, [node, values])


def add_training_options(page, node, **values):
    script = """id => {
      const [options, training] = [LiteGraph.createNode("MenuraTrainingOptions"), app.graph.getNodeById(id)];
      options.pos = [-2000, 0];
      app.graph.add(options);
      options.connect(0, training, "options");
      return options.id;
    }"""
    set_widgets(page, page.evaluate(script, node), **values)


def prompt_of(page):
    return page.evaluate("async () => (await app.graphToPrompt()).output")


def panel(page, kind):
    return page.locator(f".menura[data-panel=Menura{kind}]")


def press_run(page):
    with page.expect_response("**/api/prompt") as answer:
        page.get_by_test_id("queue-button").click()
    # A prompt with one valid output is accepted even if its other branches are not.
    assert answer.value.ok and not answer.value.json()["node_errors"], answer.value.text()
    return answer.value.json()["prompt_id"]


def outputs_of(prompt_id, page, comfy):
    for _ in range(PATIENCE // 50):
        if history := comfy.client.get(f"/history/{prompt_id}"):
            assert history[prompt_id]["status"]["status_str"] == "success", comfy.log()[-3000:]
            return history[prompt_id]["outputs"]
        page.wait_for_timeout(50)
    raise TimeoutError


def plays(button):
    button.click()
    expect(button).to_have_attribute("aria-pressed", "true")


def notices(page, kind):
    return page.locator(f".menura[data-notices=Menura{kind}] .menura-said")
