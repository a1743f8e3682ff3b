// What a node has said, in a widget that lasts: the page clears its own progress text when the node ends.
import { box, button } from "./dom.js";
import { addElement } from "./widgets.js";

const [LINE_HEIGHT, MARGINS, LETTERS_A_LINE] = [16, 34, 44];

export function addNotices(node, mostLines) {
  const text = box("menura-said");
  const copy = button("Copy", () => {
    // The clipboard's own API is not there on a remote page without HTTPS.
    getSelection().selectAllChildren(text);
    document.execCommand("copy");
  });
  const frame = box("menura menura-notices", box("menura-panel", text, copy));
  frame.dataset.notices = node.comfyClass;
  let [height, said] = [0, null];
  const widget = addElement(node, frame, { getMinHeight: () => height, getMaxHeight: () => height });

  function show(result, isCurrent) {
    const [error, notices] = [result?.error, result?.text ?? []];
    const heading = !isCurrent && (error || notices.length) ? "From an earlier run:" : null;
    const rows = [heading, error, ...notices].filter(Boolean).flatMap((notice) => notice.split("\n"));
    // Drawing the same again would lose the reader's place and selection.
    if (rows.join("\n") === said) return;
    said = rows.join("\n");
    const lines = rows.reduce((sum, row) => sum + Math.ceil(row.length / LETTERS_A_LINE), 0);
    const earlier = height;
    height = lines && MARGINS + LINE_HEIGHT * Math.min(Math.max(lines, 2), mostLines);
    text.replaceChildren(box("menura-dim", heading), box("menura-bad", error), notices.join("\n"));
    frame.style.minHeight = `${Math.max(height - 20, 0)}px`;
    frame.hidden = widget.hidden = !lines;
    // A saved workflow's size may already have room for the notices of its last run.
    const spare = height < earlier ? earlier - height : 0;
    if (height !== earlier) node.setSize([node.size[0], Math.max(node.size[1] - spare, node.computeSize()[1])]);
    node.graph?.setDirtyCanvas(true, true);
  }
  show(null);
  return show;
}

// Before frontend 1.55.18, the page keeps room for a node's progress text after the node has ended.
export function dropProgressText(node) {
  const widget = node.widgets?.find(({ name }) => name === "$$node-text-preview");
  if (!widget) return;
  const before = node.computeSize()[1];
  widget.onRemove?.();
  node.widgets.splice(node.widgets.indexOf(widget), 1);
  node.setSize([node.size[0], Math.max(node.size[1] - before, 0) + node.computeSize()[1]]);
}
