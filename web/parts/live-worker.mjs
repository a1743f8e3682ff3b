// Holds a live stream's socket, so that sound passes between it and the worklet even while the page is busy drawing.
// Sound that has waited this long for the network would only be dropped by the server.
const MOST_UNSENT_BYTES = 100_000;

onmessage = ({ data: { url, opening }, ports: [worklet] }) => {
  const socket = Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
  socket.onopen = () => socket.send(JSON.stringify(opening));
  socket.onmessage = ({ data }) => (data instanceof ArrayBuffer ? worklet.postMessage(data, [data]) : postMessage(JSON.parse(data)));
  socket.onclose = () => {
    postMessage({ error: "The connection to ComfyUI was lost. Press Start to go on." });
    close();
  };
  worklet.onmessage = ({ data }) => {
    if (socket.bufferedAmount > MOST_UNSENT_BYTES) postMessage({ error: "The connection is too slow for live sound. Use a faster one." });
    else if (socket.readyState === WebSocket.OPEN) socket.send(data);
  };
  // After 'stop' the server closes the socket, once it has said where a recording is.
  onmessage = ({ data }) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(data));
    else if (data.stop) socket.close();
  };
};
