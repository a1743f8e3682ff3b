// A node's own inputs.
import { app } from "../../../scripts/app.js";

export const widgetOf = (node, name) => node.widgets.find((widget) => widget.name === name);

export const valueOf = (node, name) => String(widgetOf(node, name).value ?? "").trim();

export function setValue(node, name, value) {
  const widget = widgetOf(node, name);
  widget.value = value;
  widget.callback?.(value);
  node.graph?.setDirtyCanvas(true, true);
  // So that the change can be undone, and outlives a reload.
  app.extensionManager?.workflow?.activeWorkflow?.changeTracker?.checkState?.();
}

export function onChange(node, name, react) {
  const widget = widgetOf(node, name);
  const earlier = widget.callback;
  widget.callback = function (...values) {
    earlier?.apply(this, values);
    react();
  };
}

// Unlike refreshComboInNodes, this shows no toast.
export const refreshLists = () => app.reloadNodeDefs();

let made = 0;

export function addElement(node, element, options) {
  // The option keeps it out of prompts, and the property out of saved workflows. Under one name, the Vue
  // renderer would go on showing the element of the previous workflow's node of this id.
  const widget = node.addDOMWidget(`menura-${++made}`, "menura", element, { serialize: false, ...options });
  widget.serialize = false;
  return widget;
}
