// Live Voice: devices, start and stop, levels, delay and load, and recording.
import { box, button, element, facts } from "../parts/dom.js";
import { NOT_SECURE, startStream } from "../parts/microphone.js";
import { downloadLink } from "../parts/server.js";
import { onChange, widgetOf } from "../parts/widgets.js";

const METER_DB = 60;
const CHANGE_MILLISECONDS = 100;

// A browser names its devices only once the microphone has been allowed.
function deviceMenu(title, kind) {
  const [key, made] = [`Menura.${kind}`, element("select", { ariaLabel: title, className: "menura-menu" })];
  async function refill() {
    const found = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    const own = found.filter((device) => device.kind === kind && device.label && device.deviceId !== "default");
    const option = (value, text) => element("option", { value, selected: value === localStorage.getItem(key) }, text);
    made.replaceChildren(option("", "The system's choice"), ...own.map((device) => option(device.deviceId, device.label)));
  }
  made.addEventListener("change", () => localStorage.setItem(key, made.value));
  const level = element("progress", { max: METER_DB, value: 0, ariaLabel: `${title} level` });
  const showLevel = (peak) => (level.value = Math.max(METER_DB + 20 * Math.log10(peak), 0));
  return { menu: made, refill, showLevel, rows: [box("menura-bar", element("span", { className: "menura-label" }, title), made), level] };
}

export function livePanel(node) {
  const devices = [deviceMenu("Input", "audioinput"), deviceMenu("Output", "audiooutput")];
  const refillDevices = () => Promise.all(devices.map((device) => device.refill()));
  const [toggle, record] = [button("Start", () => (stream ? stream.stop() : start())), button("Record", toggleRecording)];
  const [figures, status, files] = [box(""), box("menura-live-status"), box("menura-body menura-scroll")];
  let [offer, stream, block, measured, timer] = [null, null, null, {}, null];

  const say = (text, isBad = false) => status.replaceChildren(box(isBad ? "menura-bad" : "menura-dim", text));
  const isLinked = (name) => node.inputs.some((slot, index) => slot.widget?.name === name && node.isInputConnected(index));
  const settings = () => {
    const names = Object.keys(node.constructor.nodeData.input.optional).filter((name) => !isLinked(name));
    return { ...offer.settings, ...Object.fromEntries(names.map((name) => [name, widgetOf(node, name).value])) };
  };

  // The delay cannot change within a stream, so that keeps the block that it started with.
  const changes = () => ({ ...settings(), block });
  const blockRemark = () => (settings().block === block ? "" : " For the new 'block', stop and start again.");

  function draw() {
    const { delay, load, shift, dropped, gaps } = measured;
    Object.assign(toggle, { textContent: stream ? "Stop" : "Start", disabled: !stream && !offer, ariaPressed: Boolean(stream) });
    Object.assign(record, { disabled: !measured.isReady, textContent: record.ariaPressed === "true" ? "● End recording" : "Record" });
    const shown = (value, text) => (value === undefined ? "–" : text(value));
    figures.replaceChildren(
      facts([
        [shown(delay, (seconds) => `${Math.round(1000 * seconds)} ms`), "delay"],
        [shown(load, (part) => `${Math.round(100 * part)}%`), "load"],
        [shown(shift, (semitones) => `${semitones > 0 ? "+" : ""}${semitones.toFixed(1)}`), "semitones"],
        [shown(gaps, String), "gaps"],
        [shown(dropped, (seconds) => `${seconds.toFixed(1)} s`), "dropped"],
      ]),
    );
  }

  function onMessage({ ready, playing, status: now, changed, refused, recorded }) {
    if (ready) (measured.isReady = true), refillDevices(), say([`Speaking as ${ready.voice}.`, ...ready.notices].join(" "));
    if (changed) say(`Speaking as ${changed}.${blockRemark()}`);
    if (refused) say(refused, true);
    if (recorded) files.prepend(downloadLink(recorded.filename, recorded));
    if (now?.dropped > (measured.dropped ?? 0)) say("The machine fell behind, so some audio was dropped. Close other programs, or stop, raise 'block' and start again.", true);
    if (playing) {
      devices.forEach((device, index) => device.showLevel(playing.peaks[index]));
      return void Object.assign(measured, { delay: playing.delay ?? measured.delay, gaps: playing.gaps });
    }
    Object.assign(measured, now);
    draw();
  }

  function start() {
    const [input, output] = devices.map((device) => device.menu.value);
    block = settings().block;
    say("Loading the voice, and timing this machine…");
    stream = startStream({ opening: { ticket: offer.ticket, settings: settings() }, input, output, onMessage, onEnd });
    draw();
  }

  function onEnd(reason) {
    [stream, measured, record.ariaPressed] = [null, {}, false];
    for (const device of devices) device.showLevel(0);
    say(reason ?? "Stopped.", Boolean(reason));
    draw();
  }

  function toggleRecording() {
    record.ariaPressed = record.ariaPressed !== "true";
    stream.send({ record: record.ariaPressed === "true" });
    draw();
  }

  // Dragging a value gives far more changes than the server allows.
  function sendSettings() {
    timer ??= setTimeout(() => ((timer = null), stream?.send({ settings: changes() })), CHANGE_MILLISECONDS);
  }

  function show(result) {
    const offered = result?.output?.live[0];
    const isAnother = offered && offered.ticket !== offer?.ticket;
    offer = offered ?? (stream && offer);
    if (stream && isAnother) stream.send({ ticket: offer.ticket, settings: changes() });
    if (!isSecureContext) say(NOT_SECURE, true);
    else if (!stream) say(offer ? `${offer.name} is ready. Wear headphones, and press Start.` : "Run the workflow to load the voice.");
    draw();
  }

  for (const name of Object.keys(node.constructor.nodeData.input.optional)) onChange(node, name, sendSettings);
  for (const { menu } of devices) menu.addEventListener("change", () => stream && (stream.stop(), start()));
  // Firefox and Safari play a page's sound only where the system does.
  devices[1].menu.disabled = !AudioContext.prototype.setSinkId;
  navigator.mediaDevices?.addEventListener("devicechange", refillDevices);
  // Also when another workflow's tab is opened: the microphone must not stay on with nothing to show it.
  const { onRemoved } = node;
  node.onRemoved = function () {
    stream?.stop();
    navigator.mediaDevices?.removeEventListener("devicechange", refillDevices);
    onRemoved?.call(this);
  };
  refillDevices();
  show(null);
  const root = box("menura-panel", ...devices.flatMap((device) => device.rows), box("menura-tabs", toggle, record), figures, status, files);
  return { element: root, show, followsInputs: true };
}
