"""Uploads, and what the panels ask for, without a browser."""

import io
import json
import threading
import time
from urllib.parse import unquote

import pytest
import requests

from menura.audio.read import decode_sound
from menura.core.paths import checked_name
from support.prompts import CONVERT, PREPARE, TRAIN, main_job, succeed
from support.sounds import SAMPLE_SOURCE
from support.standins import TINY_ENCODER, snapshot


@pytest.fixture
def ask(comfy):
    def request(route, method="GET", data=None, **query):
        return requests.request(
            method, f"http://{comfy.client.address}/menura/{route}", params=query, data=data, timeout=120
        )

    return request


def test_an_upload_may_pass_the_hosts_limit_and_never_overwrites(ask, comfy):
    chunks = (bytes([number]) * 2**20 for number in range(110))
    assert ask("upload", "POST", chunks, kind="recordings", path="big/é 1.wav").json()["bytes"] == 110 * 2**20
    assert "big" in ask("recordings").json()["names"]
    (comfy.base / "input/big/é 1.wav").unlink()
    first, again, other = (
        ask("upload", "POST", data, kind="voices", path="sent.pth") for data in (b"one", b"one", b"two")
    )
    assert (first.json()["new"], again.json()["new"], other.status_code) == (True, False, 409)
    assert snapshot(comfy.base / "models/menura/voices")[comfy.base / "models/menura/voices/sent.pth"] == b"one"
    assert not list(comfy.base.rglob("*.partial"))
    assert "sent.pth" in json.dumps(comfy.client.get("/object_info/MenuraLoadVoice"))


@pytest.mark.parametrize(
    "path", ["../out.wav", "/out.wav", "a/../../out.wav", "..\\out.wav", "C:/out.wav", "node.py", ""]
)
def test_an_upload_stays_in_our_folders(path, ask, comfy):
    refusal = ask("upload", "POST", b"data", kind="recordings", path=path)
    assert refusal.status_code in (400, 415) and refusal.json()["error"]
    assert not list(comfy.base.rglob("out.wav"))


def test_names_that_some_system_refuses_are_stored_under_safe_ones_and_apart(ask, comfy):
    paths = ["odd/nul.wav", "odd/what?.wav", "odd/what*.wav", "odd/a:b/c.wav", f"odd/{'é' * 200}.wav"]
    names = [ask("upload", "POST", path.encode(), kind="recordings", path=path).json()["name"] for path in paths]
    assert [(comfy.base / "input" / name).read_bytes().decode() for name in names] == paths
    kept = ask("upload", "POST", b"one", kind="recordings", path="odd/Zoë #2 & <b>.v2.wav").json()["name"]
    assert kept.startswith("odd/Zoë #2 & _b_.v2-")
    assert all(checked_name(part, 200) == part for name in names for part in name.split("/"))


def test_only_uploads_are_replaced_and_removed(ask, comfy):
    folder = comfy.base / "input/mixed"
    for name in ("sent.wav", "edited.wav"):
        ask("upload", "POST", b"one", kind="recordings", path=f"mixed/{name}").raise_for_status()
    for name in ("edited.wav", "own.wav"):
        (folder / name).write_bytes(b"mine")
        assert ask("upload", "POST", b"two", kind="recordings", path=f"mixed/{name}", replace="").status_code == 409
        assert ask("remove", "POST", kind="recordings", path=f"mixed/{name}").status_code == 409
    assert ask("uploads", kind="recordings", path="mixed").json() == ["mixed/sent.wav"]
    assert ask("upload", "POST", b"two", kind="recordings", path="mixed/sent.wav").json()["replaceable"]
    ask("upload", "POST", b"two", kind="recordings", path="mixed/sent.wav", replace="").raise_for_status()
    assert (folder / "sent.wav").read_bytes() == b"two"
    ask("remove", "POST", kind="recordings", path="mixed/sent.wav").raise_for_status()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"edited.wav": b"mine", "own.wav": b"mine"}


def test_a_download_keeps_to_our_folders_and_never_becomes_a_page(ask, comfy):
    folder = comfy.base / "output/menura/converted/served"
    folder.mkdir(parents=True)
    for path in (comfy.base / "output/private.wav", folder / "é 'a'...html"):
        path.write_bytes(b"<script>")
    for subfolder, filename in (
        ("", "private.wav"),
        ("menura", "../private.wav"),
        ("menura/..", ""),
        ("menura", str(comfy.base / "output/private.wav")),
    ):
        assert ask("file", subfolder=subfolder, filename=filename).status_code == 400
    assert ask("file", subfolder="menura", filename="gone.wav").status_code == 404
    page = ask("file", subfolder="menura/converted/served", filename="é 'a'...html")
    assert (page.content, page.headers["Content-Type"]) == (b"<script>", "application/octet-stream")
    assert unquote(page.headers["Content-Disposition"]) == "attachment; filename*=UTF-8''é 'a'...html"
    assert ask("file", subfolder="menura/converted/served", filename="é 'a'...html", zip="").status_code == 404


@pytest.mark.parametrize("body", ["", "[]", '{"workflow": {"nodes": [1]}, "known": {}, "finished": []}'])
def test_a_workflow_that_cannot_be_read_gets_a_message(body, ask):
    refusal = ask("results", "POST", body)
    assert refusal.status_code == 400 and "workflow" in refusal.json()["error"]


def test_nothing_outside_our_folders_is_served(ask, comfy):
    (comfy.base / "private.ogg").write_bytes(SAMPLE_SOURCE.read_bytes())
    for recordings, file in (
        ("..", "private.ogg"),
        (str(comfy.base), "private.ogg"),
        ("my-recordings", "../../private.ogg"),
    ):
        assert ask("recording", recordings=recordings, file=file).status_code == 400
    assert {ask(route, name="../runs/x").status_code for route in ("dataset", "run")} == {400}
    assert ask("run", name="never-trained").json() is None
    assert ask("finish", "POST", run="never-trained").status_code == 409
    assert (
        decode_sound(io.BytesIO(ask("recording", recordings="my-recordings", file="01.ogg").content), "it").length
        > 16_000
    )


def test_finish_now_ends_the_run_lets_the_graph_go_on_and_counts_as_done(ask, comfy):
    prompt, seen = main_job("hasty", minutes=60, encoder=TINY_ENCODER), []

    def finish():
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline and not seen:
            run = ask("run", name="hasty").json()
            if run and run["live"] and run["live"]["step"] > 0:
                seen.extend([run, ask("finish", "POST", run=run["run"]).json()])
            time.sleep(0.2)

    threading.Thread(target=finish, daemon=True).start()
    outputs = succeed(comfy, prompt).outputs
    assert seen[0]["live"]["seconds_left"] > 3000 and seen[1]["finishing"]
    run = ask("run", name="hasty").json()
    assert run["finished"] and not run["live"] and run["best"]["step"] == run["step"] == run["sample_step"]
    assert comfy.client.download("/view", **run["samples"][0]["picture"]).startswith(b"\x89PNG")
    assert outputs[PREPARE]["report"] == [ask("dataset", name="my-voice").json()]
    (shown,) = outputs[CONVERT]["conversion"]
    assert max(filter(None, shown["output_pitch"]["hz"])) == pytest.approx(
        max(filter(None, shown["source_pitch"]["hz"])) * 2 ** (shown["shift"] / 12), rel=0.01
    )
    prompt[TRAIN]["inputs"]["pitch"] = "fcpe-fine"
    assert "already trained" in succeed(comfy, prompt).notices(TRAIN)
