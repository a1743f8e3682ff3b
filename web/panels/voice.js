// Load Voice, Clone Voice and Blend Voices: what the voice is, and a way to bring one in.
import { audioDrop } from "../parts/audio-drop.js";
import { box, element, hint, whole } from "../parts/dom.js";
import { downloadLink } from "../parts/server.js";
import { uploader } from "../parts/upload.js";
import { onChange, refreshLists, setValue, valueOf } from "../parts/widgets.js";

function card({ name, title, sample_rate, inputs, pitch_range, speakers, profiles, bank_rows, scores, note }) {
  const range = pitch_range && `${whole(pitch_range.low)} to ${whole(pitch_range.high)} Hz, median ${whole(pitch_range.median)}`;
  const lines = {
    Kind: `${title}, ${sample_rate / 1000} kHz`,
    Pitch: inputs.tracker ? (range ?? "not known: connect a sample of the voice") : "none: it cannot sing or be shifted",
    Encoder: inputs.content.map((stream) => `${stream.encoder}, layer ${stream.layer}`).join(" + "),
    Retrieval: bank_rows ? `${whole(bank_rows)} sounds of the voice` : "no index",
    Speakers: profiles.length || speakers.slice(1).some(isNaN) ? speakers.join(", ") : "",
    Scores: scores,
    Note: note,
  };
  const cells = Object.entries(lines).flatMap(([title, text]) => (text ? [element("dt", {}, title), element("dd", {}, text)] : []));
  return box("menura-scroll", element("b", { className: "menura-title" }, name), element("dl", {}, cells));
}

export function voicePanel(node) {
  const [root, body] = [box("menura-panel"), box("menura-body")];
  const loads = node.comfyClass === "MenuraLoadVoice";
  let chosen = null;
  const redraw = () => (chosen = loads && valueOf(node, "voice"));

  async function done(names) {
    await refreshLists();
    const [voice, index] = [false, true].map((isIndex) => names.filter((name) => /\.index$/i.test(name) === isIndex));
    if (voice.length) setValue(node, "voice", voice[0]);
    // With several, their names say which belongs to which.
    setValue(node, "index", index.length === 1 && voice.length < 2 ? index[0] : "auto");
  }

  if (loads) {
    root.append(uploader({ node, target: root, kind: "voices", text: "Drop a zip, .pth, .index or .safetensors here.", done, listed: () => "" }));
    // Opening an API prompt also calls this, before the first redraw. A change then would be saved in the last tab.
    onChange(node, "voice", () => chosen !== null && chosen !== redraw() && setValue(node, "index", "auto"));
  }
  if (node.comfyClass === "MenuraCloneVoice") {
    root.append(audioDrop(node, root, "Drop a clip here.", "Drop one clip. For many recordings, use Prepare Dataset."));
  }
  root.append(body);

  function show(result) {
    if (!result?.output) return body.replaceChildren(hint("Run the workflow to see what this voice is."));
    body.replaceChildren(card(result.output.voice[0]), ...(result.output.files ?? []).map((file) => downloadLink(file.filename, file)));
  }
  return { element: root, show, redraw };
}
