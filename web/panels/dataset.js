// Prepare Dataset: what the recordings hold, and which of them to keep.
import { chart, noteAndHertz } from "../parts/chart.js";
import { box, element, facts, hint, menu, whole } from "../parts/dom.js";
import { longList } from "../parts/list.js";
import { playButton } from "../parts/player.js";
import { recordingsChooser } from "../parts/recordings.js";
import { address, ask, fileAddress } from "../parts/server.js";
import { peopleChooser, timeline } from "../parts/timeline.js";
import { onChange, setValue, valueOf } from "../parts/widgets.js";

// A leading slash names exactly one file. A bar would end the name, and ? stands for any letter.
const nameOf = (file) => `/${file.path.replace(/[|\r\n]/g, "?")}`;
const isSound = (file) => "seconds" in file || file.faults.includes("excluded");

export function datasetPanel(node) {
  const body = box("menura-body");
  const root = box("menura-panel");
  const list = longList(rowOf);
  const named = (input) => new Set(valueOf(node, input).split("|").map((name) => name.trim()).filter(Boolean));
  let [include, exclude] = [new Set(), new Set()];
  let [version, stored] = ["", null];

  function isKept(file) {
    if (exclude.has(nameOf(file))) return false;
    return file.used || include.has(nameOf(file));
  }

  function choose(file, keep) {
    (keep ? exclude : include).delete(nameOf(file));
    if (!keep || !file.used || file.faults.length) (keep ? include : exclude).add(nameOf(file));
    const values = [[...include].join("|"), [...exclude].join("|")];
    setValue(node, "include", values[0]);
    setValue(node, "exclude", values[1]);
  }

  function soundOf(file) {
    if (valueOf(node, "recordings") && !/^audio input \d+$/.test(file.path)) {
      return address("recording", { recordings: valueOf(node, "recordings"), file: file.path, version });
    }
    return clipAddress(file.first_clip);
  }

  function clipAddress(clip) {
    return fileAddress({ type: "output", subfolder: `menura/datasets/${valueOf(node, "name")}/clips`, filename: `${clip}.wav` });
  }

  // Only where there is more than one person's voice. A report of version 1.0 has none.
  function sceneOf({ files, people = [], speakers }) {
    const parts = files.filter((file) => file.timeline?.length).map((file) => ({ title: file.path, seconds: file.length_seconds, spans: file.timeline }));
    if (parts.every(({ spans }) => spans.every(([, , name]) => name === "A"))) return null;
    const samples = speakers.length ? [] : people.filter((one) => one.sample).map((one) => ({ ...one, address: clipAddress(one.sample) }));
    const choose = (name) => setValue(node, "person", name);
    return [timeline(parts), samples.length ? peopleChooser(samples, people.find((one) => one.kept).name, choose, "Keep") : ""];
  }

  function rowOf(file) {
    const keep = element("input", { type: "checkbox", checked: isKept(file), disabled: !isSound(file), title: "Keep", role: "switch" });
    keep.onchange = () => choose(file, keep.checked);
    const play = Object.assign(playButton("", soundOf(file)), { disabled: file.faults.includes("unreadable") });
    const cells = [
      keep,
      play,
      box("menura-grow", file.path),
      file.faults.map((fault) => box("menura-tag", fault)),
      box("menura-dim menura-number", "seconds" in file ? `${file.seconds.toFixed(1)} s` : ""),
    ];
    const className = `menura-row${keep.checked ? "" : " menura-dropped"}`;
    return element("div", { className, title: file.problems.join("\n") || file.path }, cells.flat());
  }

  function readChoices() {
    [include, exclude] = [named("include"), named("exclude")];
    list.draw();
  }

  function fill(report) {
    if (!report) return body.replaceChildren(hint("Run the workflow to check the recordings and list them here."));
    const troubled = report.files.filter((file) => file.problems.length);
    const summary = facts([
      [report.usable_minutes.toFixed(1), "minutes"],
      [whole(report.files.filter((file) => file.used && isSound(file)).length), "files used"],
      [whole(troubled.length), "with problems"],
      [report.pitch_hz ? `${whole(report.pitch_hz.median)} Hz` : "–", "median pitch"],
    ]);
    const series = [{ colour: "first", bars: true, points: report.pitch_histogram ?? [] }];
    const histogram = report.pitch_histogram && chart({ series, logX: true, formatX: noteAndHertz, formatY: null });
    body.replaceChildren(summary, ...(sceneOf(report) ?? [histogram ?? ""]), list.element);
    list.fill([...troubled, ...report.files.filter((file) => !file.problems.length && isSound(file))]);
    readChoices();
  }

  // With no recordings chosen, the node gives the dataset as it is.
  function reopen(name) {
    setValue(node, "name", name);
    for (const input of ["recordings", "include", "exclude", "person"]) setValue(node, input, "");
  }

  async function show(result) {
    version = result?.version ?? "";
    if (result) return (stored = null), fill(result.output?.report[0]);
    const name = valueOf(node, "name");
    // A name that cannot be a dataset's has none, and the chooser says why.
    const report = await ask("dataset", { name }).catch(() => null);
    if (version || name !== valueOf(node, "name")) return;
    const state = JSON.stringify(report);
    if (state !== stored) fill(report);
    stored = state;
    return report && "May be out of date: this is the dataset as it was last made under this name.";
  }

  const chooser = recordingsChooser(node, "recordings", root);
  root.append(menu("Use an earlier dataset…", async () => (await ask("names")).datasets, reopen), chooser.element, body);
  for (const input of ["include", "exclude"]) onChange(node, input, readChoices);
  return { element: root, show, redraw: chooser.redraw };
}
