// A live stream: the microphone, through the worklet and the server, to a speaker.
import { address } from "./server.js";

const RATE = 48000;
// Sound that has waited this long for the network would only be dropped by the server.
const MOST_UNSENT_BYTES = 2 * RATE;
const NO_MICROPHONE = {
  NotAllowedError: "The microphone was refused. Allow it for this page, with the icon beside the address, and in the system's privacy settings.",
  NotFoundError: "No microphone was found. Plug one in, and press Start.",
  OverconstrainedError: "That microphone is no longer there. Choose another.",
  NotReadableError: "The microphone cannot be opened. Close any program that has it to itself.",
};
export const NOT_SECURE = "A browser gives no microphone to a remote page without HTTPS. Open ComfyUI as localhost, if need be through an SSH tunnel, or start it with --tls-keyfile and --tls-certfile.";

async function openMicrophone(deviceId) {
  if (!isSecureContext) throw new Error(NOT_SECURE);
  // The browser's own treatment adds delay, and makes the level pump.
  const plain = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, latency: 0 };
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { ...plain, ...(deviceId && { deviceId: { exact: deviceId } }) } });
  } catch (error) {
    throw new Error(NO_MICROPHONE[error.name] ?? `The microphone cannot be used: ${error.message}`);
  }
}

// `onMessage` gets what the server and the worklet say, and `onEnd` the reason, once, if there is one.
export function startStream({ opening, input, output, onMessage, onEnd }) {
  let [media, context, socket, hasEnded] = [null, null, null, false];
  const send = (message) => socket?.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));

  function end(reason) {
    for (const track of media?.getTracks() ?? []) track.stop();
    if (context && context.state !== "closed") context.close();
    // The server closes the socket, once it has said where a recording is.
    if (socket?.readyState === WebSocket.CONNECTING) socket.close();
    else send({ stop: true });
    if (!hasEnded) onEnd(reason);
    hasEnded = true;
  }

  async function start() {
    media = await openMicrophone(input);
    const [track] = media.getAudioTracks();
    track.addEventListener("ended", () => end("The microphone has gone. Plug it in or choose another, and press Start."));
    context = new AudioContext({ sampleRate: RATE, latencyHint: "interactive" });
    if (output) await context.setSinkId(output);
    await context.audioWorklet.addModule(new URL("live-worklet.mjs", import.meta.url));
    if (hasEnded) return end();
    const worklet = new AudioWorkletNode(context, "menura-live", { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] });
    const deviceSeconds = () => (track.getSettings().latency ?? 0) + context.baseLatency + (context.outputLatency ?? 0);
    socket = Object.assign(new WebSocket(new URL(address("live", {}), location.href).href.replace(/^http/, "ws")), { binaryType: "arraybuffer" });
    socket.onopen = () => send({ ...opening, sample_rate: RATE });
    socket.onclose = () => end("The connection to ComfyUI was lost. Press Start to go on.");
    socket.onmessage = ({ data }) => {
      if (data instanceof ArrayBuffer) return worklet.port.postMessage(data, [data]);
      const message = JSON.parse(data);
      if (message.error) return end(message.error);
      if (message.ready && !hasEnded) context.createMediaStreamSource(media).connect(worklet).connect(context.destination);
      if (!hasEnded || message.recorded) onMessage(message);
    };
    worklet.port.onmessage = ({ data }) => {
      if (hasEnded) return;
      if (!(data instanceof ArrayBuffer)) onMessage({ playing: { ...data, delay: data.delay && data.delay + deviceSeconds() } });
      else if (socket.bufferedAmount > MOST_UNSENT_BYTES) end("The connection is too slow for live sound. Use a faster one.");
      else socket.send(data);
    };
  }

  start().catch((error) => end(error.message));
  return { send, stop: () => end(null) };
}
