// Gives Menura's nodes their panels and notices.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { conversionPanel } from "./panels/conversion.js";
import { datasetPanel } from "./panels/dataset.js";
import { linesPanel } from "./panels/lines.js";
import { pitchPanel } from "./panels/pitch.js";
import { rankingPanel } from "./panels/ranking.js";
import { trainingPanel } from "./panels/training.js";
import { voicePanel } from "./panels/voice.js";
import { element } from "./parts/dom.js";
import { addNotices } from "./parts/notices.js";

const WIDTH = 380;
// For each node: what builds its panel, and the least height that the panel needs.
const PANELS = {
  MenuraPrepareDataset: [datasetPanel, 330],
  MenuraTrainVoice: [trainingPanel, 360],
  MenuraTrainVocoder: [trainingPanel, 360],
  MenuraTrainSpeechModel: [trainingPanel, 360],
  MenuraLoadVoice: [voicePanel, 210],
  MenuraBlendVoices: [voicePanel, 150],
  MenuraConvert: [conversionPanel, 200],
  MenuraConvertFolder: [linesPanel, 240],
  MenuraRankCheckpoints: [rankingPanel, 240],
  MenuraExtractPitch: [pitchPanel, 170],
  MenuraEditPitch: [pitchPanel, 170],
  MenuraLoadPitch: [pitchPanel, 170],
};

const [NOTICE_LINES, REPORT_LINES] = [8, 30];

// Every node of ours has say(notices). With a panel, it may also have show(ui output), refill() and onTraining(event).
const panels = new WeakMap();
let made = 0;

function* openPanels(graph = app.rootGraph ?? app.graph, prefix = "") {
  for (const node of graph.nodes) {
    if (panels.has(node)) yield [`${prefix}${node.id}`, panels.get(node)];
    if (node.subgraph) yield* openPanels(node.subgraph, `${prefix}${node.id}:`);
  }
}

function showOutput(panel, output) {
  panel.show?.(output);
  panel.say(output?.text ?? []);
}

function addPanel(node) {
  const [build, height] = PANELS[node.comfyClass];
  const panel = build(node);
  const frame = element("div", { className: "menura", style: `min-height: ${height - 20}px` }, panel.element);
  Object.assign(frame.dataset, { panel: node.comfyClass, captureWheel: "true" });
  // The option keeps it out of prompts, and the property out of saved workflows. Under one name, the Vue
  // renderer would go on showing the panel of the previous workflow's node of this id.
  node.addDOMWidget(`panel-${++made}`, "menura", frame, { serialize: false, getMinHeight: () => height }).serialize = false;
  return panel;
}

app.registerExtension({
  name: "Menura.panels",

  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("menura.css", import.meta.url) }));
    api.addEventListener("executed", ({ detail }) => {
      for (const [id, panel] of openPanels()) if (id === String(detail.node)) showOutput(panel, detail.output);
    });
    api.addEventListener("menura.notices", ({ detail }) => {
      for (const [id, panel] of openPanels()) if (id === detail.node) panel.say(detail.text);
    });
    api.addEventListener("menura.training", ({ detail }) => {
      for (const [, panel] of openPanels()) panel.onTraining?.(detail);
    });
    api.addEventListener("reconnected", () => {
      for (const [, panel] of openPanels()) panel.refill?.();
    });
  },

  nodeCreated(node) {
    if (node.constructor.nodeData?.category !== "audio/Menura") return;
    const [hasPanel, isReport] = [Object.hasOwn(PANELS, node.comfyClass), node.comfyClass === "MenuraCheckSetup"];
    const panel = hasPanel ? addPanel(node) : {};
    panels.set(node, { ...panel, say: addNotices(node, `notices-${++made}`, isReport ? REPORT_LINES : NOTICE_LINES) });
    if (hasPanel || isReport) node.setSize([Math.max(node.size[0], WIDTH), node.computeSize()[1]]);
  },

  afterConfigureGraph() {
    for (const [id, panel] of openPanels()) {
      panel.refill?.();
      if (app.nodeOutputs?.[id]) showOutput(panel, app.nodeOutputs[id]);
    }
  },
});
