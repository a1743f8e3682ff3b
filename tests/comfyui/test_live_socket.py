"""Live Voice's websocket, in a real ComfyUI."""

import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest
import soundfile
import websocket

from support.prompts import conversion, loads, node, succeed
from support.sounds import rms, vowel

RATE, BLOCK = 16_000, 200


@pytest.fixture
def ticket(comfy, live_voices):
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


def test_a_stream_may_capture_a_graph_only_while_comfyuis_worker_waits(comfy, live_voices):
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
