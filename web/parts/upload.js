// Picking or dropping files, and sending them with a bar.
import { box, button, element } from "./dom.js";
import { ask, send } from "./server.js";

const isClutter = (path) => path.split("/").some((part) => part.startsWith(".") || part === "__MACOSX");

async function* filesIn(entry) {
  if (entry.isFile) {
    yield [entry.fullPath.slice(1), await new Promise((found, failed) => entry.file(found, failed))];
    return;
  }
  const reader = entry.createReader();
  // A folder is listed a hundred entries at a time.
  for (let more; (more = await new Promise((found, failed) => reader.readEntries(found, failed))).length; ) {
    for (const inner of more) yield* filesIn(inner);
  }
}

async function dropped(transfer) {
  // The items are gone once anything has been awaited.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const given = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const files = [];
  for (const [entry, file] of given) {
    if (entry) for await (const found of filesIn(entry)) files.push(found);
    else files.push([file.name, file]);
  }
  return files;
}

// `place(paths)` gives the folder that they go into, and `done(names)` gets those that arrived.
export function uploader({ node, target, kind, text, folders = false, place = () => "", done }) {
  const bar = element("progress", { hidden: true });
  const status = box("menura-status");
  let queue = Promise.resolve();

  async function sendAll(given) {
    const { suffixes, refused } = await ask("recordings");
    const files = given.filter(([path]) => !isClutter(path));
    const fitting = files.filter(([path]) => suffixes[kind].some((suffix) => path.toLowerCase().endsWith(suffix)));
    for (const [suffix, what] of Object.entries(refused[kind] ?? {})) {
      const [path] = files.find(([path]) => path.toLowerCase().endsWith(suffix)) ?? [];
      if (path && fitting.every(([other]) => /\.index$/i.test(other))) throw new Error(`${path} is ${what}.`);
    }
    if (!fitting.length) throw new Error(`None of those can be used. This takes ${suffixes[kind].join(" ")}`);
    const folder = place(fitting.map(([path]) => path));
    const [arrived, problems] = [[], []];
    let sent = 0;
    Object.assign(bar, { hidden: false, max: fitting.reduce((sum, [, file]) => sum + file.size, 1) });
    for (const [index, [path, file]] of fitting.entries()) {
      status.textContent = `Sending ${index + 1} of ${fitting.length}: ${path}`;
      await send(kind, folder + path, file, (bytes) => (bar.value = sent + bytes)).then(
        (answer) => arrived.push(answer.name),
        (error) => problems.push(error.message),
      );
      sent += file.size;
    }
    if (arrived.length) await done(arrived);
    const others = files.length > fitting.length ? ` ${files.length - fitting.length} of other types were left out.` : "";
    const summary = `${arrived.length} of ${fitting.length} files arrived.${others}`;
    if (problems.length) throw new Error(`${summary} ${problems.join(" ")}`);
    status.textContent = summary;
  }

  function start(finding) {
    queue = queue
      .then(async () => (status.classList.remove("menura-bad"), sendAll(await finding)))
      .catch((error) => {
        status.textContent = error.message;
        status.classList.add("menura-bad");
      })
      .finally(() => (bar.hidden = true));
  }

  function picker(title, properties) {
    const input = element("input", { type: "file", multiple: true, hidden: true, ...properties });
    input.onchange = () => {
      if (input.files.length) start([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
      input.value = "";
    };
    return [input, button(title, () => input.click())];
  }

  const hasFiles = (event) => event.dataTransfer?.types.includes("Files") ?? false;
  const take = (event) => (start(dropped(event.dataTransfer)), true);
  // The node takes what falls beside the panel. Left to itself, ComfyUI would make a new node of it.
  Object.assign(node, { onDragOver: hasFiles, onDragDrop: take });
  for (const name of ["dragover", "dragleave", "drop"]) {
    target.addEventListener(name, (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      event.stopPropagation();
      target.classList.toggle("menura-target", name === "dragover");
      if (name === "drop") take(event);
    });
  }
  const pickers = [...picker("Files…"), ...(folders ? picker("Folder…", { webkitdirectory: true }) : [])];
  return box("menura-upload", box("menura-bar", box("menura-grow menura-dim", text), pickers), bar, status);
}
