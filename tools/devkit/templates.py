"""Lays out each API prompt of example_workflows as a template with a note and a thumbnail, in ComfyUI's own page."""

import io
import json
import os
import tempfile
import tomllib
from pathlib import Path

from PIL import Image, ImageOps

from .browser import opened_page, wait_until_ready
from .comfy_server import ComfyServer
from .environment import PLUGIN

FOLDER = PLUGIN / "example_workflows"
_THUMBNAIL = (640, 640)
# A node goes in the column before the first one that needs it. One of ours has room below for its notices.
_LAY_OUT = """async ([prompt, name, text]) => {
  await app.loadApiJson(prompt, name);
  const needs = id => Object.values(prompt[id].inputs).filter(Array.isArray).map(([from]) => from);
  const earliest = id => Math.max(-1, ...needs(id).map(earliest)) + 1;
  const users = id => Object.keys(prompt).filter(other => needs(other).includes(id));
  const column = id => needs(id).length ? earliest(id) : Math.min(...users(id).map(earliest)) - 1;
  const note = app.graph.add(Object.assign(LiteGraph.createNode("MarkdownNote"), {title: "How to use this"}));
  note.widgets[0].value = text;
  const bottoms = [], boxes = [];
  const isOurs = id => prompt[id].class_type.startsWith("Menura");
  const ids = Object.keys(prompt).sort((one, other) => isOurs(one) - isOurs(other));
  for (const [node, place] of [[note, 0], ...ids.map(id => [app.graph.getNodeById(id), column(id)])]) {
    const top = bottoms[place] ?? 140, isText = node.widgets?.some(widget => widget.type === "customtext");
    node.setSize([380, node === note ? 130 : node.computeSize()[1] + 60 * Boolean(isText)]);
    node.pos = [100 + 440 * place, top];
    bottoms[place] = top + node.size[1] + (node.type.startsWith("Menura") ? 290 : 70);
    boxes.push([node.pos[0] + 380, top + node.size[1]]);
  }
  Object.assign(app.canvas.ds, {scale: 1, offset: [0, 0]});
  app.canvas.setDirty(true, true);
  const [width, height] = [0, 1].map(axis => Math.max(...boxes.map(box => box[axis])));
  const workflow = app.graph.serialize();
  delete workflow.id;
  for (const node of workflow.nodes) if (node.type === "LoadAudio") node.widgets_values = [];
  workflow.extra.ds = {scale: Math.min(1500 / width, 850 / height, 1), offset: [0, 0]};
  return [workflow, {x: 80, y: 95, width: width - 60, height: height - 75}];
}"""


def main() -> None:
    notes = tomllib.loads((FOLDER / "notes.toml").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as base:
        server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), Path(base), {}, ["--cpu"])
        with server, opened_page(server.client, 2900, 1700) as page:
            for name, note in notes.items():
                # Else a widget keeps the value of the last template's widget of its name and node id.
                page.evaluate("app.graph.clear()")
                page.reload()
                wait_until_ready(page)
                prompt = json.loads((FOLDER / "api" / f"{name}.json").read_text(encoding="utf-8"))
                for item in prompt.values():
                    # ComfyUI marks a file that the user does not have as an error.
                    item["inputs"] |= {"audio": ""} if item["class_type"] == "LoadAudio" else {}
                workflow, clip = page.evaluate(_LAY_OUT, [prompt, name, note])
                (FOLDER / f"{name}.json").write_text(json.dumps(workflow) + "\n", encoding="utf-8")
                page.wait_for_timeout(1000)
                picture = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
                ImageOps.pad(picture, _THUMBNAIL, color=picture.getpixel((3, 3))).save(FOLDER / f"{name}.jpg")


if __name__ == "__main__":
    main()
