"""Speaking into a page through Chromium's fake microphone, and measuring what it plays."""

import base64
from pathlib import Path

import numpy as np
from playwright.sync_api import Page
from scipy import signal

# Records the microphone and all that goes to the speaker as the two channels of one stream, so they share a clock.
TAP = """() => {
  const connect = AudioNode.prototype.connect;
  AudioNode.prototype.connect = function (target, ...rest) {
    if (this instanceof MediaStreamAudioSourceNode) {
      const [merger, tap] = [this.context.createChannelMerger(2), this.context.createScriptProcessor(16384, 2, 1)];
      const [track] = this.mediaStream.getAudioTracks();
      window.tapped = {merger, tap, track, rate: this.context.sampleRate, parts: []};
      tap.onaudioprocess = ({inputBuffer}) => tapped.parts.push([0, 1].map(n => inputBuffer.getChannelData(n).slice()));
      connect.call(connect.call(connect.call(this, merger, 0, 0), tap), this.context.destination);
    } else if (target instanceof AudioDestinationNode) connect.call(this, tapped.merger, 0, 1);
    return connect.call(this, target, ...rest);
  };
}"""
_RECORD = """async seconds => {
  tapped.parts = [];
  while (tapped.parts.length * 16384 < seconds * tapped.rate) await new Promise(done => setTimeout(done, 200));
  const blob = new Blob([0, 1].flatMap(channel => tapped.parts.map(part => part[channel]))), reader = new FileReader();
  await new Promise(done => (reader.onload = done, reader.readAsDataURL(blob)));
  return [reader.result.split(",")[1], tapped.rate];
}"""


def fake_microphone(wav: Path) -> list[str]:
    """Chromium's flags. It plays the file in a loop."""
    return ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={wav}"]


def heard_and_played(page: Page, seconds: float) -> tuple[np.ndarray, np.ndarray, int]:
    """The next seconds and their rate, from a page that ran TAP before the stream began."""
    encoded, rate = page.evaluate(_RECORD, seconds)
    heard, played = np.frombuffer(base64.b64decode(encoded), np.float32).reshape(2, -1).copy()
    return heard, played, rate


def lag_seconds(heard: np.ndarray, played: np.ndarray, rate: int) -> float:
    """Up to a second, by their envelopes."""
    window = signal.windows.hann(rate // 50)
    first, second = (signal.fftconvolve(np.abs(one), window, "same") for one in (heard, played))
    match = signal.correlate(second - second.mean(), first - first.mean())[len(first) - 1 :]
    return int(match[:rate].argmax()) / rate
