// Gives Menura's nodes their panels.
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

// A panel is an element with any of: show(ui output), refill(), onTraining(event).
const panels = new WeakMap();
let made = 0;

function* openPanels(graph = app.rootGraph ?? app.graph, prefix = "") {
  for (const node of graph.nodes) {
    if (panels.has(node)) yield [`${prefix}${node.id}`, panels.get(node)];
    if (node.subgraph) yield* openPanels(node.subgraph, `${prefix}${node.id}:`);
  }
}

app.registerExtension({
  name: "Menura.panels",

  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("menura.css", import.meta.url) }));
    api.addEventListener("executed", ({ detail }) => {
      for (const [id, panel] of openPanels()) if (id === String(detail.node)) panel.show?.(detail.output);
    });
    api.addEventListener("menura.training", ({ detail }) => {
      for (const [, panel] of openPanels()) panel.onTraining?.(detail);
    });
    api.addEventListener("reconnected", () => {
      for (const [, panel] of openPanels()) panel.refill?.();
    });
  },

  nodeCreated(node) {
    if (!Object.hasOwn(PANELS, node.comfyClass)) return;
    const [build, height] = PANELS[node.comfyClass];
    const panel = build(node);
    const frame = element("div", { className: "menura", style: `min-height: ${height - 20}px` }, panel.element);
    Object.assign(frame.dataset, { panel: node.comfyClass, captureWheel: "true" });
    // The option keeps it out of prompts, and the property out of saved workflows. Under one name, the Vue
    // renderer would go on showing the panel of the previous workflow's node of this id.
    node.addDOMWidget(`panel-${++made}`, "menura", frame, { serialize: false, getMinHeight: () => height }).serialize = false;
    node.setSize([Math.max(node.size[0], WIDTH), node.computeSize()[1]]);
    panels.set(node, panel);
  },

  afterConfigureGraph() {
    for (const [id, panel] of openPanels()) {
      panel.refill?.();
      if (app.nodeOutputs?.[id]) panel.show?.(app.nodeOutputs[id]);
    }
  },
});
