"""Live Voice: its websocket in a real ComfyUI, and its panel with Chromium's fake microphone."""

import io
import json
import os
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import psutil
import pytest
import soundfile
import websocket
from playwright.sync_api import expect

import menura
from devkit.browser import opened_page
from devkit.microphone import TAP, fake_microphone, heard_and_played, lag_seconds
from devkit.templates import template_path
from menura.audio.read import decode_sound
from menura.core.files import write_bytes
from menura.live.pace import JitterBuffer
from support.pages import (
    downloaded,
    needs_a_browser,
    open_template,
    panel,
    reload,
    run,
    set_widgets,
    switch_to,
    value_of,
)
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


def test_a_stream_may_capture_a_graph_only_while_comfyuis_worker_waits(comfy, voices):
    answers = []
    succeed(comfy, conversion("live-one.safetensors"), on_text=lambda _: answers.append(comfy.client.get("/test/idle")))
    assert answers[0] is False
    deadline = time.monotonic() + 60
    while not comfy.client.get("/test/idle"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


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


def taken(comfy, file):
    """By libsndfile, which trusts the length in the header."""
    return soundfile.read(io.BytesIO(comfy.client.download("/view", **file)))[0]


@contextmanager
def paused(comfy):
    process = psutil.Process(comfy.process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_each_stop_gives_the_whole_take_and_frees_the_stream(comfy, connect):
    sound = vowel(0.3)
    for _ in range(20):
        socket = connect()
        socket.send(json.dumps({"record": True, "settings": {"shift": 1}}))
        until(socket, "changed")
        socket.send_bytes(sound.tobytes())
        # So that the server finds the block's result and the stop at the same moment.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(comfy.client.post, "/test/busy", {"seconds": 0.1})
            time.sleep(0.05)
            socket.send(json.dumps({"stop": True}))
        take = taken(comfy, until(socket, "recorded"))
        assert len(take) == len(sound) and rms(take[-RATE // 20 :]) > 0.02
        assert socket.recv_data(control_frame=True)[0] == websocket.ABNF.OPCODE_CLOSE


def test_a_take_has_the_length_of_its_input_however_short_or_stalled_and_survives_a_closed_tab(comfy, connect):
    socket = connect()
    # The second is dropped but for its end, and has frames of exactly 64 KiB.
    for frames in ([100], [2**14] * 3):
        socket.send(json.dumps({"record": True}))
        for length in frames:
            socket.send_bytes(vowel(2)[:length].tobytes())
        socket.send(json.dumps({"record": False}))
        assert len(taken(comfy, until(socket, "recorded"))) == sum(frames)
    socket.send(json.dumps({"record": True}))
    assert speaks(socket)
    socket.shutdown()
    newest = comfy.client.get("/menura/takes")[0]
    for _ in range(600):
        time.sleep(0.05)
        if (length := len(taken(comfy, newest))) == 3 * BLOCK * RATE // 1000:
            break
    assert length == 3 * BLOCK * RATE // 1000


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of another process's files")
def test_a_full_disk_ends_the_take_and_not_the_stream(comfy, connect):
    socket, process = connect(), psutil.Process(comfy.process.pid)
    socket.send(json.dumps({"record": True}))
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    assert speaks(socket)
    path = comfy.base / "output/menura/live" / comfy.client.get("/menura/takes")[0]["filename"]
    process.rlimit(psutil.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
    try:
        socket.send_bytes(vowel(0.4).tobytes())
        while isinstance(message := socket.recv(), bytes) or "status" in json.loads(message):
            pass
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    news = json.loads(message)
    assert "Make room" in news["refused"] and news["recording"] is False
    assert taken(comfy, news["recorded"]).any() and speaks(socket)


@needs_a_browser
def test_the_fake_microphone_comes_back_shifted_and_in_time(comfy, voices, tmp_path):
    shutil.rmtree(comfy.base / "output/menura/live", ignore_errors=True)
    notes = [part for gap in (0.3, 0.5, 0.7) for part in (vowel(0.9 - gap, 48_000, 150), silence(gap, 48_000))]
    flags = fake_microphone(write(tmp_path / "microphone.wav", np.concatenate(notes), 48_000))
    with opened_page(comfy.client, flags=flags) as page:
        errors, live = [], panel(page, "Live")
        page.on("pageerror", errors.append)
        page.evaluate(TAP)
        open_template(page, template_path("speak-live"))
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

        # As on a remote page without HTTPS.
        page.evaluate("Object.defineProperty(window, 'isSecureContext', {value: false})")
        page.evaluate("Object.defineProperty(navigator, 'mediaDevices', {value: undefined})")
        open_template(page, template_path("speak-live"))
        expect(live).to_contain_text("without HTTPS")
        assert errors == []


def press_arrow(page, name, direction):
    """Of one of Live Voice's numbers, on the canvas."""
    script = """([name, direction]) => {
      const node = app.graph.getNodeById("2"), widget = node.widgets.find(one => one.name === name);
      const x = direction > 0 ? node.size[0] - 25 : 25;
      return app.canvasPosToClientPos([node.pos[0] + x, node.pos[1] + widget.y + 10]);
    }"""
    page.mouse.click(*page.evaluate(script, [name, direction]))


# On a system whose rate is 44.1 kHz.
_AS_FIREFOX = """() => {
  window.AudioContext = class extends AudioContext {
    constructor(options) { super({sampleRate: 44100, ...options}) }
    createMediaStreamSource(media) {
      if (this.sampleRate !== 44100) throw new DOMException("Different sample rate", "NotSupportedError");
      return super.createMediaStreamSource(media);
    }
  };
}"""
_LINK_SHIFT = """() => {
  const number = LiteGraph.createNode("PrimitiveFloat");
  number.pos = [-2000, 0];
  app.graph.add(number);
  number.connect(0, app.graph.getNodeById("2"), "shift");
  return number.id;
}"""


@needs_a_browser
def test_the_panel_tells_the_truth_whatever_happens_during_a_take(comfy, voices, tmp_path):
    folder = comfy.base / "output/menura/live"
    shutil.rmtree(folder, ignore_errors=True)
    # A browser keeps a file the longer, the older it is.
    worker = comfy.base / "custom_nodes/ComfyUI-Menura/web/parts/live-worker.mjs"
    os.utime(worker, (1e9, 1e9))
    # The server remembers the renderer of earlier tests, and the arrows are the canvas's.
    comfy.client.post("/api/settings", {"Comfy.VueNodes.Enabled": False})
    flags = fake_microphone(write(tmp_path / "microphone.wav", vowel(2, 48_000, 120), 48_000))
    with opened_page(comfy.client, flags=flags) as page:
        errors, live = [], panel(page, "Live")
        page.on("pageerror", errors.append)
        links, shift = live.locator(".menura-download"), live.locator(".menura-facts b").nth(2)
        start, stop, record, end = (
            live.get_by_role("button", name=re.compile(name)) for name in ("Start", "Stop", "Record", "End")
        )

        def begin_a_take():
            start.click()
            record.click()
            expect(end).to_be_visible()
            first = page.evaluate("tapped.parts.length")
            page.wait_for_function(f"tapped.parts.length > {first + 4}")

        page.context.grant_permissions(["microphone"])
        page.evaluate(TAP)
        open_template(page, template_path("speak-live"))
        set_widgets(page, "1", voice="live-one.safetensors")
        run(page, comfy)
        live.get_by_label("Input", exact=True).select_option(label="Fake Audio Input 2")
        live.get_by_label("Output", exact=True).select_option(label="Fake Audio Output 2")
        cable = live.get_by_label("Output", exact=True).input_value()
        expect(start).to_be_enabled()
        press_arrow(page, "block", 1)
        assert value_of(page, "2", "block") == 120
        set_widgets(page, "2", block=400)

        # A folder that cannot be written.
        write_bytes(folder, b"")
        start.click()
        record.click()
        expect(live).to_contain_text("Nothing can be recorded")
        expect(record).to_have_attribute("aria-pressed", "false")
        folder.unlink()
        record.click()

        # The arrow goes on from the automatic shift, and an undo keeps the stream and the take.
        expect(shift).to_have_text(re.compile(r"\+([2-9]|1\d)\."))
        press_arrow(page, "shift", 1)
        higher = value_of(page, "2", "shift")
        assert higher > 2
        expect(shift).to_have_text(f"+{higher:.1f}")
        set_widgets(page, "2", shift=-3)
        page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
        expect(shift).to_have_text("-3.0")
        page.evaluate("app.extensionManager.command.execute('Comfy.Undo')")
        expect(shift).to_have_text(f"+{higher:.1f}")
        expect(end).to_be_visible()

        number = page.evaluate(_LINK_SHIFT)
        for value in (-5, -7):
            set_widgets(page, number, value=value)
            run(page, comfy)
            expect(shift).to_have_text(f"{value}.0")

        with paused(comfy):
            expect(live).to_contain_text("ComfyUI is not answering")
        expect(live).to_contain_text("Speaking as")
        end.click()
        expect(links).to_have_count(1)
        stop.click()

        begin_a_take()
        page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
        expect(page.get_by_text("The stream has ended")).to_be_visible()
        assert page.evaluate("tapped.track.readyState") == "ended"
        switch_to(page, "speak-live")
        expect(live).to_contain_text("The stream ended when")
        expect(links).to_have_count(2)

        # A reload, after an update, and with the microphone refused.
        begin_a_take()
        source = worker.read_text("utf-8")
        worker.write_text(source.replace("was lost", "is lost"), "utf-8")
        page.context.grant_permissions([])
        try:
            reload(page)
            expect(live).to_contain_text("The stream ended when")
            expect(links).to_have_count(3)
            page.context.grant_permissions(["microphone"])
            page.evaluate(TAP)
            page.evaluate(_AS_FIREFOX)
            begin_a_take()
        finally:
            worker.write_text(source, "utf-8")
        assert page.evaluate("[tapped.track.label, tapped.tap.context.sinkId]") == ["Fake Audio Input 2", cable]

        comfy.restart()
        expect(live).to_contain_text("The connection to ComfyUI is lost")
        expect(live).to_contain_text("Run the workflow")
        expect(links).to_have_count(4)
        samples, rate = soundfile.read(io.BytesIO(downloaded(links.first)[1]))
        assert rate == 44_100 and samples.any()
        run(page, comfy)
        start.click()
        expect(live).to_contain_text("Speaking as")

        # The cable is unplugged.
        page.evaluate("void (navigator.mediaDevices.enumerateDevices = async () => [])")
        page.evaluate("navigator.mediaDevices.dispatchEvent(new Event('devicechange'))")
        expect(live).to_contain_text("That output is no longer there")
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
    jitter_buffer, wanted = JitterBuffer(RATE, 1280), []
    for tick in range(1290):
        for block in blocks[np.equal(arrivals, tick)]:
            jitter_buffer.add(block)
        wanted.append(jitter_buffer.take(128))
    source = (ROOT / "web/parts/live-worklet.mjs").read_text("utf-8")
    with opened_page(comfy.client) as page:
        played, gaps = page.evaluate(_PLAY, [source, RATE, blocks.tolist(), arrivals, 1290])
    assert gaps == 2 and np.abs(played - np.concatenate(wanted)).max() < 1e-5 and np.abs(np.diff(played)).max() < 0.02
    # After a second gap, what the stall added stays for 8 s, and then goes.
    delays = np.arange(len(played)) - (np.array(played) - 0.5) * 2 * blocks.size
    assert delays[1050 * 128] > 1280 and delays[-1] == pytest.approx(320, abs=2)
