// Convert Folder: what became of each line, with the doubtful ones on top.
import { box, element, facts, hint, whole } from "../parts/dom.js";
import { longList } from "../parts/list.js";
import { playButton } from "../parts/player.js";
import { recordingsChooser } from "../parts/recordings.js";
import { downloadLink, fileAddress } from "../parts/server.js";

export function linesPanel(node) {
  const [root, body] = [box("menura-panel"), box("menura-body")];
  const [list, chooser] = [longList(rowOf), recordingsChooser(node, "files", root)];
  let [report, version] = [null, ""];

  function rowOf({ file, status, problems, output }) {
    const result = report && output && { ...report, filename: output };
    const tag = status === "failed" ? "failed" : problems && "doubtful";
    const cells = [result && playButton("", fileAddress(result, version)), box("menura-grow", file), tag && box("menura-tag", tag)];
    return element("div", { className: "menura-row", title: problems || file }, cells, result && downloadLink("", result));
  }

  function show(result) {
    if (!result?.output) return body.replaceChildren(hint("Run the workflow to convert the lines and list them here."));
    const { lines, files } = result.output;
    [report, version] = [files[0], result.version];
    const count = (status) => whole(lines.filter((line) => line.status === status).length);
    const work = report ? [count("converted"), "converted"] : [count("new"), "to convert"];
    const links = report ? box("menura-bar", downloadLink("All as a zip", { ...report, zip: "" }), downloadLink("Report", report)) : "";
    body.replaceChildren(facts([work, [count("unchanged"), "unchanged"], [count("failed"), "failed"]]), list.element, links);
    list.fill(lines);
  }

  root.append(chooser.element, body);
  return { element: root, show, redraw: chooser.redraw };
}
