// Rank Checkpoints: the table, with a sample of each of the best.
import { box, element, hint, whole } from "../parts/dom.js";
import { playButton } from "../parts/player.js";
import { view } from "../parts/server.js";

const COLUMNS = {
  overall: ["Overall", (value) => value.toFixed(3)],
  likeness: ["Likeness", (value) => value.toFixed(3)],
  words_kept: ["Words", (value) => `${Math.round(100 * value)}%`],
  pitch_error: ["Pitch", (value) => `${Math.round(value)} ¢`],
  pause_noise: ["Noise", (value) => `${Math.round(value)} dB`],
  held_out_error: ["Error", (value) => value.toFixed(3)],
};

export function rankingPanel() {
  const root = box("menura-panel", hint("Run the workflow to rank the checkpoints and hear the best."));

  function show({ ranking, samples }) {
    if (!ranking) return;
    const [{ checkpoints, note }] = ranking;
    const columns = Object.entries(COLUMNS).filter(([name]) => name in checkpoints[0]);
    const rivals = samples.map(view);
    const head = element("tr", {}, ["", "Step", ...columns.map(([, [title]]) => title)].map((title) => element("th", {}, title)));
    const rows = checkpoints.map((row, place) =>
      element(
        "tr",
        { className: place ? "" : "menura-winner", title: row.within_noise_of_first ? "Within noise of the first" : "" },
        element("td", {}, rivals[place] && playButton("", rivals[place], { rivals })),
        element("td", {}, `${row.within_noise_of_first ? "≈ " : ""}${whole(row.step)}`),
        columns.map(([name, [, format]]) => element("td", {}, format(row[name].mean))),
      ),
    );
    root.replaceChildren(box("menura-scroll", element("table", {}, head, rows), box("menura-dim", note)));
  }
  return { element: root, show };
}
