"""The worklet that plays a live stream in the page, in a real Chromium."""

import numpy as np
import pytest

from devkit.browser import blank_page
from menura.live.pace import JitterBuffer
from support.pages import (
    needs_a_browser,
)
from support.sounds import ROOT

RATE = 16_000
_PLAY = """([source, rate, blocks, arrivals, ticks]) => {
  let Worklet;
  const scope = {sampleRate: rate, currentTime: 0, registerProcessor: (_, made) => (Worklet = made)};
  scope.AudioWorkletProcessor = class { port = {} };
  new Function(...Object.keys(scope), source)(...Object.values(scope));
  const [worklet, all] = [new Worklet(), []];
  for (let tick = 0; tick < ticks; tick++) {
    // The two zeros stand for the float64 before the samples.
    blocks.forEach((block, n) => arrivals[n] === tick && worklet.add(Float32Array.from([0, 0, ...block]).buffer));
    const played = new Float32Array(128);
    worklet.process([[new Float32Array(128).fill(1)]], [[played]]);
    all.push(...played);
  }
  return [all, worklet.gaps];
}"""


@needs_a_browser
@pytest.mark.slow
def test_the_page_plays_late_blocks_as_the_command_does():
    blocks = np.linspace(0.5, 1, 130 * 1280, dtype=np.float32).reshape(130, -1)
    # The sixth comes in the middle of a fade, and then there is a stall.
    arrivals = [{5: 52, 10: 109}.get(number, 10 * number) for number in range(130)]
    jitter_buffer, wanted = JitterBuffer(RATE, 1280), []
    for tick in range(1290):
        for block in blocks[np.equal(arrivals, tick)]:
            jitter_buffer.add(block)
        wanted.append(jitter_buffer.take(128))
    source = (ROOT / "web/parts/live-worklet.mjs").read_text("utf-8")
    with blank_page() as page:
        played, gaps = page.evaluate(_PLAY, [source, RATE, blocks.tolist(), arrivals, 1290])
    assert gaps == 2 and np.abs(played - np.concatenate(wanted)).max() < 1e-5 and np.abs(np.diff(played)).max() < 0.02
    # After a second gap, what the stall added stays for 8 s, and then goes.
    delays = np.arange(len(played)) - (np.array(played) - 0.5) * 2 * blocks.size
    assert delays[1050 * 128] > 1280 and delays[-1] == pytest.approx(320, abs=2)
