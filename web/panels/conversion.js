// Convert and Recast: who speaks when, the pitch before and after, both sounds, and the passages to listen to.
import { stepFromAutomatic } from "../parts/automatic.js";
import { pitchChart } from "../parts/chart.js";
import { box, button, clock, element, hint } from "../parts/dom.js";
import { playButton } from "../parts/player.js";
import { fileAddress } from "../parts/server.js";
import { isOneVoice, markPerson, peopleChooser, peopleList, timeline } from "../parts/timeline.js";
import { onChange, setValue, valueOf, widgetOf } from "../parts/widgets.js";

// Every passage that the notices may have cut short. Null if there are none.
function passagesOf({ identical, silenced, unchanged, doubtful }) {
  const groups = [
    ["The same as in the source", identical ?? []],
    ["Silenced", silenced],
    ...Object.entries(unchanged).map(([what, times]) => [`${what} passes through unchanged`, times]),
    ...Object.entries(doubtful),
  ].filter(([, times]) => times.length);
  const listed = (times) => times.map(([start, end]) => `${clock(start)} to ${clock(end)}`).join(", ");
  const paragraphs = groups.map(([what, times]) => element("p", {}, element("b", {}, `${what}: `), listed(times)));
  return groups.length ? box("menura-scroll menura-passages", paragraphs) : null;
}

// A button that shows the `passages` in the place of the `graph`, and back.
function passagesButton(passages, graph) {
  passages.hidden = true;
  const made = button("Passages", toggle, { title: "All that is unchanged, silenced or doubtful", ariaPressed: false });
  function toggle() {
    [graph.hidden, passages.hidden] = [passages.hidden, graph.hidden];
    made.ariaPressed = graph.hidden;
  }
  return made;
}

export function conversionPanel(node) {
  const body = box("menura-body");
  const hasOneVoice = node.comfyClass === "MenuraConvert";

  let [person, automaticShift] = [null, undefined];
  const redraw = () => hasOneVoice && markPerson(body, valueOf(node, "person") || person);

  function peopleOf({ people, converted, identical }, voices) {
    const heard = people.map((one) => ({ ...one, address: fileAddress(one.sample) }));
    if (hasOneVoice) return peopleChooser(heard, (name) => setValue(node, "person", name), "Convert");
    // Only `anonymous` compares with the source, and it leaves nobody whole.
    const others = identical ? "converted where in doubt" : "stays";
    return peopleList(heard.map((one) => ({ ...one, note: converted.includes(one.name) ? `becomes ${voices?.[one.name] ?? "another voice"}` : others })));
  }

  function sceneOf(scene, voices) {
    const parts = [{ seconds: scene.seconds, spans: scene.timeline }];
    if (scene.people.length) return [timeline(parts, scene.people), peopleOf(scene, voices)];
    return isOneVoice(parts) ? [] : [timeline(parts, [])];
  }

  function show(result, isCurrent) {
    const conversion = result?.output?.conversion;
    if (!conversion) return body.replaceChildren(hint("Run the workflow to see the pitch and compare the sounds."));
    const [{ scene, voices, shift, remark, voice_range, source_pitch, output_pitch, source, output }] = conversion;
    const tracks = [["source", "faint", source_pitch], ["output", "first", output_pitch]];
    const chart = pitchChart(tracks, hasOneVoice && voice_range ? { name: "the voice's range", ...voice_range } : null);
    const options = { rivals: [fileAddress(source), fileAddress(output)], onTime: chart.pointAt };
    const amount = hasOneVoice && element("b", { title: remark }, `${shift > 0 ? "+" : ""}${Number(shift.toFixed(1))} semitones`);
    const players = [playButton("Source", fileAddress(source), options), playButton("Output", fileAddress(output), options)];
    const [graph, passages] = [source_pitch.hz.some(Boolean) ? chart : hint(remark), passagesOf(scene)];
    const bar = box("menura-bar", players, passages && passagesButton(passages, graph), box("menura-grow"), amount);
    body.replaceChildren(bar, ...sceneOf(scene, voices), graph, passages ?? "");
    person = scene.person;
    if (hasOneVoice && widgetOf(node, "shift").value === 0 && isCurrent) automaticShift = shift;
    redraw();
  }

  if (hasOneVoice) {
    onChange(node, "person", redraw);
    stepFromAutomatic(node, "shift", () => automaticShift);
  }
  return { element: box("menura-panel", body), show, redraw };
}
