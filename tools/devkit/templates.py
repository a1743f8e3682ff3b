"""Lays out each API prompt of example_workflows as a template with a note and a thumbnail, in ComfyUI's own page."""

import json
import os
import tempfile
import tomllib
from pathlib import Path

from .browser import opened_page, wait_until_ready
from .comfy_server import ComfyServer
from .environment import PLUGIN

FOLDER = PLUGIN / "example_workflows"
NOTES = tomllib.loads((FOLDER / "notes.toml").read_text(encoding="utf-8"))
# Left unset: ComfyUI marks a file that the user does not have as an error, and a drop is added to what is chosen.
USERS_FILES = {
    "LoadAudio": {"audio": ""},
    "LoadVideo": {"file": ""},
    "MenuraLoadVoice": {"voice": "choose or drop a voice"},
    "MenuraPrepareDataset": {"recordings": ""},
    "MenuraConvertFolder": {"files": ""},
}
_THUMBNAIL = (640, 640)
# It must be readable on a screen of 1366 by 768, where the text of a smaller scale than 0.6 is no longer drawn.
# A node goes in the column after what it needs, and a result in the last. One that needs nothing goes as near to its
# user as there is room. ComfyUI's loaders come last, since Load Video grows to the shape of its video.
# Ours have room below for their notices, and all for the Vue renderer, which draws them taller.
_LAY_OUT = """async ([prompt, name, text]) => {
  await app.loadApiJson(prompt, name);
  const [WIDTH, PITCH, LEFT, TOP, TALLEST] = [380, 410, 130, 280, 1270];
  const needs = id => Object.values(prompt[id].inputs).filter(Array.isArray).map(([from]) => from);
  const earliest = id => Math.max(-1, ...needs(id).map(earliest)) + 1;
  const users = id => Object.keys(prompt).filter(other => needs(other).includes(id));
  const isOurs = id => prompt[id].class_type.startsWith("Menura");
  const isVideo = id => prompt[id].class_type === "LoadVideo";
  const order = id => (needs(id).length ? 0 : isOurs(id) ? 1 : 2);
  const last = Math.max(...Object.keys(prompt).map(earliest)), bottoms = Array(last + 1).fill(TOP);
  for (const id of Object.keys(prompt).sort((one, other) => order(one) - order(other))) {
    const node = app.graph.getNodeById(id), isText = node.widgets?.some(widget => widget.type === "customtext");
    node.setSize([WIDTH, node.computeSize()[1] + 60 * Boolean(isText)]);
    const height = node.size[1], isRoomy = height <= 200 || prompt[id].class_type === "MenuraCloneVoice";
    const room = height + (isOurs(id) ? (height > 400 ? 270 : isRoomy ? 240 : 210) : isVideo(id) ? 300 : 130);
    let column = users(id).length ? earliest(id) : last;
    if (!needs(id).length) {
      const user = Math.min(...users(id).map(earliest)), columns = [...bottoms.keys()];
      const near = [...columns.slice(0, user).reverse(), ...columns.slice(user)];
      column = near.find(one => bottoms[one] + room <= TALLEST) ?? bottoms.push(TOP) - 1;
    }
    node.pos = [LEFT + PITCH * column, bottoms[column]];
    bottoms[column] += room;
  }
  const note = app.graph.add(Object.assign(LiteGraph.createNode("MarkdownNote"), {title: "How to use this"}));
  // As headings, since plain text is too small at these scales.
  note.widgets[0].value = text.replace(/^(?=.)/gm, "## ");
  note.setSize([PITCH * Math.min(Math.max(bottoms.length, 3), 4) - 30, 90]);
  note.pos = [LEFT, 135];
  const workflow = app.graph.serialize();
  delete workflow.id;
  for (const node of workflow.nodes) if (["LoadAudio", "LoadVideo"].includes(node.type)) node.widgets_values = [];
  const scale = Math.min(1340 / (LEFT + PITCH * bottoms.length), 760 / Math.max(...bottoms), 0.9);
  workflow.extra.ds = {scale: Math.max(Math.floor(100 * scale) / 100, 0.6), offset: [0, 30]};
  workflow.extra.menura_view = workflow.extra.ds;
  return workflow;
}"""
_PICTURE = """words => {
  const step = (text, last) => Object.assign(document.createElement("div"), {
    textContent: text,
    style: `padding: 26px 20px; border-radius: 22px; background: ${last ? "#3d94e6" : "#33363d"}`,
  });
  document.body.style = "margin: 0; height: 100vh; padding: 0 44px; background: #1c1d21; color: #fff;"
    + "font: 600 40px/1.15 sans-serif; text-align: center; display: grid; align-content: center; gap: 10px";
  document.body.replaceChildren(step(words[0]), "↓", step(words[1]), "↓", step(words[2], true));
}"""


def template_path(name: str) -> Path:
    """Of the prompt `name` in api/. The file's name is all that can give a template its place in ComfyUI's list."""
    return FOLDER / f"{list(NOTES).index(name) + 1:02d}-{name}.json"


def main() -> None:
    for path in FOLDER.glob("[0-9]*"):
        if path.with_suffix(".json") not in map(template_path, NOTES):
            path.unlink()
    with tempfile.TemporaryDirectory() as base:
        server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), Path(base), {}, ["--cpu"])
        with server, opened_page(server.client, *_THUMBNAIL) as page:
            for name, template in NOTES.items():
                # Else a widget keeps the value of the last template's widget of its name and node id.
                page.evaluate("app.graph.clear()")
                page.reload()
                wait_until_ready(page)
                prompt = json.loads((FOLDER / "api" / f"{name}.json").read_text(encoding="utf-8"))
                for item in prompt.values():
                    item["inputs"] |= USERS_FILES.get(item["class_type"], {})
                workflow = page.evaluate(_LAY_OUT, [prompt, name, template["note"]])
                template_path(name).write_text(json.dumps(workflow) + "\n", encoding="utf-8")
            page.goto("about:blank")
            for name, template in NOTES.items():
                page.evaluate(_PICTURE, template["picture"])
                page.screenshot(path=template_path(name).with_suffix(".jpg"), quality=85)


if __name__ == "__main__":
    main()
