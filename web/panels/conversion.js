// Convert: the pitch before and after, and both sounds.
import { pitchChart } from "../parts/chart.js";
import { box, element, hint } from "../parts/dom.js";
import { playButton } from "../parts/player.js";
import { fileAddress } from "../parts/server.js";

export function conversionPanel() {
  const body = box("menura-body");

  function show(result) {
    const conversion = result?.output?.conversion;
    if (!conversion) return body.replaceChildren(hint("Run the workflow to see the pitch and compare the sounds."));
    const [{ shift, remark, voice_range, source_pitch, output_pitch, source, output }] = conversion;
    const tracks = [["source", "faint", source_pitch], ["output", "first", output_pitch]];
    const graph = pitchChart(tracks, voice_range && { name: "the voice's range", ...voice_range });
    const options = { rivals: [fileAddress(source), fileAddress(output)], onTime: graph.pointAt };
    const amount = element("b", { title: remark }, `${shift > 0 ? "+" : ""}${Number(shift.toFixed(1))} semitones`);
    const players = [playButton("A source", fileAddress(source), options), playButton("B output", fileAddress(output), options)];
    const hasPitch = source_pitch.hz.some(Boolean);
    body.replaceChildren(box("menura-bar", players, box("menura-grow"), amount), hasPitch ? graph : hint(remark));
  }
  return { element: box("menura-panel", body), show };
}
