"""Live Voice: its websocket in a real ComfyUI, and its panel with Chromium's fake microphone."""

import io
import json
import shutil
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
import websocket
from playwright.sync_api import expect

import menura
from devkit.browser import opened_page
from devkit.microphone import TAP, fake_microphone, heard_and_played, lag_seconds
from menura.audio.read import decode_sound
from menura.live.pace import Playout
from support.pages import downloaded, needs_a_browser, open_template, panel, run, set_widgets
from support.prompts import conversion, loads, node, succeed
from support.sounds import ROOT, rms, silence, vowel, write

RATE, BLOCK = 16_000, 200


@pytest.fixture(scope="module")
def voices(comfy, quick_voice_path):
    for name in ("live-one", "live-two"):
        menura.export(menura.load_voice(quick_voice_path), comfy.base / f"models/menura/voices/{name}.safetensors")
    yield
    shutil.rmtree(comfy.base / "output/menura/live", ignore_errors=True)


@pytest.fixture
def ticket(comfy, voices):
    prompt = {"1": node("MenuraLoadVoice", voice="live-one.safetensors"), "2": node("MenuraLive", voice=["1", 0])}
    return succeed(comfy, prompt).outputs["2"]["live"][0]["ticket"]


@pytest.fixture
def connect(comfy, ticket):
    with ExitStack() as stack:

        def opened(is_started=True, **options):
            url = f"ws://{comfy.client.address}/menura/live"
            socket = stack.enter_context(closing(websocket.create_connection(url, 60, http_no_proxy=["*"], **options)))
            if is_started:
                socket.send(json.dumps({"ticket": ticket, "sample_rate": RATE, "settings": {"block": BLOCK}}))
                assert until(socket, "ready")["latency"] == 0.25
            return socket

        yield opened


def until(socket, key):
    while isinstance(message := socket.recv(), bytes) or key not in json.loads(message):
        assert message and (isinstance(message, bytes) or "error" not in json.loads(message)), message
    return json.loads(message)[key]


def speaks(socket):
    for _ in range(3):
        socket.send_bytes(vowel(BLOCK / 1000).tobytes())
        while not isinstance(message := socket.recv(), bytes):
            assert "error" not in json.loads(message), message
    return rms(np.frombuffer(message[8:], "<f4")) > 0.05


def test_a_stream_holds_no_queue_and_outlives_free_cancel_and_other_prompts(comfy, connect):
    socket = connect()
    assert speaks(socket) and comfy.client.get("/queue") == {"queue_running": [], "queue_pending": []}
    comfy.client.post("/free", {"unload_models": True, "free_memory": True})
    comfy.client.post("/interrupt")
    assert speaks(socket)
    answers, before = [], len(loads(comfy))
    succeed(comfy, conversion("live-two.safetensors"), on_text=lambda _: answers.append(speaks(socket)))
    assert answers and all(answers) and len(loads(comfy)) > before


@pytest.mark.parametrize(
    ("frame", "words"),
    [(b"abc", "float32"), (np.float32([np.nan]).tobytes(), "NaN"), ("[1", "JSON"), (bytes(2**16 + 4), None)],
    ids=["ragged", "nan", "text", "large"],
)
def test_a_bad_frame_closes_only_its_own_stream(connect, frame, words):
    good, bad = connect(), connect()
    bad.send(frame, websocket.ABNF.OPCODE_TEXT if isinstance(frame, str) else websocket.ABNF.OPCODE_BINARY)
    assert words is None or words in until(bad, "error")
    assert bad.recv_data(control_frame=True)[0] == websocket.ABNF.OPCODE_CLOSE
    assert speaks(good)


def test_strangers_stale_tickets_floods_and_crowds_are_refused(connect):
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        connect(origin="http://elsewhere.example")
    stale = connect(is_started=False)
    stale.send(json.dumps({"ticket": "old", "sample_rate": RATE}))
    assert "Run the workflow again" in until(stale, "error")
    flood = connect()
    for _ in range(14):
        flood.send_bytes(bytes(4 * RATE))
    assert "faster than it plays" in until(flood, "error")
    crowd = [connect(is_started=False) for _ in range(5)]
    assert "4 live streams" in until(crowd[-1], "error")


def test_a_burst_is_dropped_and_reported_and_a_refused_change_changes_nothing(connect):
    socket = connect()
    socket.send_bytes(vowel(1).tobytes())
    assert np.frombuffer(socket.recv()[:8], "<f8") == pytest.approx((0.8 - 0.05) * RATE)
    assert until(socket, "status")["dropped"] == 0.8
    socket.send(json.dumps({"settings": {"shift": 100}}))
    assert "'shift' cannot be 100" in until(socket, "refused") and speaks(socket)


def test_a_recording_survives_a_closed_tab(comfy, connect):
    socket = connect()
    socket.send(json.dumps({"record": True, "settings": {"shift": 1}}))
    until(socket, "changed")
    assert speaks(socket)
    socket.shutdown()
    (path,) = (comfy.base / "output/menura/live").iterdir()
    for _ in range(200):
        time.sleep(0.05)
        # A FLAC's length is written when it is closed.
        if any(path.read_bytes()[22:26]):
            break
    assert decode_sound(io.BytesIO(path.read_bytes()), "recording").length == 3 * BLOCK * RATE // 1000


@needs_a_browser
def test_the_fake_microphone_comes_back_shifted_and_in_time(comfy, voices, tmp_path):
    notes = [part for gap in (0.3, 0.5, 0.7) for part in (vowel(0.9 - gap, 48_000, 150), silence(gap, 48_000))]
    flags = fake_microphone(write(tmp_path / "microphone.wav", np.concatenate(notes), 48_000))
    with opened_page(comfy.client, flags=flags) as page:
        errors, live = [], panel(page, "Live")
        page.on("pageerror", errors.append)
        page.evaluate(TAP)
        open_template(page, ROOT / "example_workflows/speak-live.json")
        start = live.get_by_role("button", name="Start")
        expect(start).to_be_disabled()
        set_widgets(page, "1", voice="live-one.safetensors")
        # The other tests keep this machine busy.
        set_widgets(page, "2", shift=12, block=BLOCK)
        run(page, comfy)
        page.context.grant_permissions([])
        start.click()
        expect(live).to_contain_text("The microphone was refused")
        page.context.grant_permissions(["microphone"])
        start.click()
        expect(live).to_contain_text("Speaking as live-one")
        live.get_by_role("button", name="Record").click()

        def listen(seconds):
            heard, played, rate = heard_and_played(page, seconds)
            f0 = menura.pitch(played, rate).f0
            return np.median(f0[f0 > 0]), lag_seconds(heard, played, rate)

        hertz, lag = listen(4)
        # At most the two blocks that may wait, and the one that is being converted, come on top.
        assert hertz == pytest.approx(300, rel=0.03) and 0.25 <= lag < 0.25 + 3 * BLOCK / 1000
        expect(live.locator(".menura-facts > div").first).to_contain_text(" ms")
        set_widgets(page, "2", shift=7, block=400)
        set_widgets(page, "1", voice="live-two.safetensors")
        run(page, comfy)
        expect(live).to_contain_text("Speaking as live-two. For the new 'block', stop")
        assert listen(2)[0] == pytest.approx(225, rel=0.03)
        page.evaluate("window.tapped.track.dispatchEvent(new Event('ended'))")
        expect(live).to_contain_text("The microphone has gone")
        name, data = downloaded(live.locator(".menura-download"))
        assert name.endswith(".flac") and decode_sound(io.BytesIO(data), name).length > 4 * 48_000
        start.click()
        expect(live).to_contain_text("Speaking as")
        assert page.evaluate("window.tapped.track.readyState") == "live"
        page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
        page.wait_for_function("window.tapped.track.readyState === 'ended'")

        # As on a remote page without HTTPS.
        page.evaluate("Object.defineProperty(window, 'isSecureContext', {value: false})")
        page.evaluate("Object.defineProperty(navigator, 'mediaDevices', {value: undefined})")
        open_template(page, ROOT / "example_workflows/speak-live.json")
        expect(live).to_contain_text("without HTTPS")
        assert errors == []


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
def test_the_page_plays_late_blocks_as_the_command_does(comfy):
    blocks = np.linspace(0.5, 1, 130 * 1280, dtype=np.float32).reshape(130, -1)
    # The sixth comes in the middle of a fade, and then there is a stall.
    arrivals = [{5: 52, 10: 109}.get(number, 10 * number) for number in range(130)]
    playout, wanted = Playout(RATE, 1280), []
    for tick in range(1290):
        for block in blocks[np.equal(arrivals, tick)]:
            playout.add(block)
        wanted.append(playout.take(128))
    source = (ROOT / "web/parts/live-worklet.mjs").read_text("utf-8")
    with opened_page(comfy.client) as page:
        played, gaps = page.evaluate(_PLAY, [source, RATE, blocks.tolist(), arrivals, 1290])
    assert gaps == 2 and np.abs(played - np.concatenate(wanted)).max() < 1e-5 and np.abs(np.diff(played)).max() < 0.02
    # After a second gap, what the stall added stays for 8 s, and then goes.
    delays = np.arange(len(played)) - (np.array(played) - 0.5) * 2 * blocks.size
    assert delays[1050 * 128] > 1280 and delays[-1] == pytest.approx(320, abs=2)
