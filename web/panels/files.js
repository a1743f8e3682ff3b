// Export Voice and Save Pitch: what was written, to download.
import { box, hint } from "../parts/dom.js";
import { downloadLink } from "../parts/server.js";

export function filesPanel() {
  const body = box("menura-body menura-scroll");

  function show(result) {
    const links = result?.output?.files.map((file) => downloadLink(file.filename, file));
    body.replaceChildren(...(links ?? [hint("Run the workflow, then download it here.")]));
  }
  return { element: box("menura-panel", body), show };
}
