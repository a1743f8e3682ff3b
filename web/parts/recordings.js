// Getting recordings into a node's text input: by upload, or from what is already in the input folder.
import { box, element } from "./dom.js";
import { ask } from "./server.js";
import { uploader } from "./upload.js";
import { setValue, valueOf } from "./widgets.js";

// Loose files go into the folder that is chosen, or one named after the node's `name`. One zip, table or folder
// stands alone. A table among lines says what to do with them, so it is what gets chosen.
export function recordingsChooser(node, input, target) {
  const choices = element("select", { ariaLabel: "Already in the input folder" });
  const takesLines = input === "files";
  const unusable = takesLines ? /\.zip$/i : /\.[ct]sv$/i;
  let chosen = "";

  async function list() {
    const { names } = await ask("recordings");
    const options = names.filter((name) => !unusable.test(name)).map((name) => element("option", { value: name }, name));
    choices.replaceChildren(element("option", { value: "" }, "Or choose from the input folder…"), ...options);
  }

  function place(paths) {
    const tops = new Set(paths.map((path) => path.split("/")[0]));
    const [top] = tops;
    const current = valueOf(node, input);
    const tables = takesLines ? paths.filter((path) => /\.[ct]sv$/i.test(path) && !/(transcripts|metadata|report)\.csv$/i.test(path)) : [];
    if (takesLines && paths.some((path) => unusable.test(path))) throw new Error("Unpack the zip, and drop its folder.");
    const standsAlone = tops.size === 1 && (paths[0].includes("/") || /\.zip$/i.test(top) || tables.length > 0);
    const isFolder = current && !/\.\w{2,4}$|^[\\/"]|:/.test(current);
    const folder = standsAlone ? top : isFolder ? current : valueOf(node, "name");
    const prefix = standsAlone ? "" : `${folder}/`;
    chosen = tables.length === 1 ? prefix + tables[0] : folder;
    return prefix;
  }

  const refill = () => list().catch((error) => choices.replaceChildren(element("option", { value: "" }, error.message)));
  choices.onpointerenter = refill;
  choices.onchange = () => {
    if (choices.value) setValue(node, input, choices.value);
    choices.value = "";
  };
  refill();
  const text = `Drop files, a folder or a ${takesLines ? "CSV" : "zip"}`;
  const done = () => (setValue(node, input, chosen), refill());
  return box("menura-upload", uploader({ node, target, kind: "recordings", text, folders: true, place, done }), choices);
}
