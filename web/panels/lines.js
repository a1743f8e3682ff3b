// Convert Folder: what became of each line, with the doubtful ones on top.
import { box, element, facts, hint, whole } from "../parts/dom.js";
import { longList } from "../parts/list.js";
import { playButton } from "../parts/player.js";
import { recordingsChooser } from "../parts/recordings.js";
import { view } from "../parts/server.js";

export function linesPanel(node) {
  const root = box("menura-panel");
  const body = box("menura-body", hint("Run the workflow to convert the lines and list them here."));
  const list = longList(rowOf);
  let folder = null;

  function rowOf({ file, status, problems, output }) {
    const parts = output.split("/");
    const result = folder && output && view({ type: "output", filename: parts.pop(), subfolder: [folder, ...parts].join("/") });
    const tag = status === "failed" ? "failed" : problems && "doubtful";
    const cells = [result && playButton("", result), box("menura-grow", file), tag && box("menura-tag", tag)];
    return element("div", { className: "menura-row", title: problems || file }, cells);
  }

  function show({ lines, files }) {
    if (!lines) return;
    folder = files[0]?.subfolder;
    const count = (status) => whole(lines.filter((line) => line.status === status).length);
    const work = folder ? [count("converted"), "converted"] : [count("new"), "to convert"];
    body.replaceChildren(facts([work, [count("unchanged"), "unchanged"], [count("failed"), "failed"]]), list.element);
    list.fill(lines);
  }

  root.append(recordingsChooser(node, "files", root), body);
  return { element: root, show };
}
