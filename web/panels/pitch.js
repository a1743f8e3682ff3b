// The pitch nodes: a track, over what it was before an edit.
import { pitchChart } from "../parts/chart.js";
import { box, hint } from "../parts/dom.js";

export function pitchPanel() {
  const root = box("menura-panel", hint("Run the workflow to see the pitch."));

  function show({ pitch }) {
    if (!pitch) return;
    const [{ track, before }] = pitch;
    const tracks = before ? [["before", "faint", before], ["after", "first", track]] : [["pitch", "first", track]];
    root.replaceChildren(track.hz.some(Boolean) ? pitchChart(tracks) : hint("No pitch was found."));
  }
  return { element: root, show };
}
