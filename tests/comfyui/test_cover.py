"""Covers in a real ComfyUI, with Spleeter's real weights as the separator."""

import io
import re
import shutil
import zipfile

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

import menura
from devkit.browser import opened_page
from devkit.templates import template_path
from menura.audio.filters import resample
from menura.audio.read import decode_sound, read_sound
from menura.cli import main
from support.pages import downloaded, drop, needs_a_browser, open_template, panel, plays, run, set_widgets
from support.prompts import node, succeed
from support.scenes import host_says, music
from support.separators import use_spleeter
from support.sounds import decibels_apart, rms, write
from support.standins import RecordingHost

RATE, SECONDS = 44_100, 4
# Time stands still while it plays, so that no result depends on how busy the machine is.
_STOP_THE_CLOCK = """() => {
  const play = HTMLMediaElement.prototype.play;
  HTMLMediaElement.prototype.play = function () {
    window.player = Object.assign(this, {playbackRate: 0});
    return play.call(this);
  };
}"""


@pytest.fixture(scope="module")
def comfy(spleeter_comfy, quick_voice_path):
    (spleeter_comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, spleeter_comfy.base / "models/menura/voices/singer.safetensors")
    return spleeter_comfy


def song_of(gain):
    backing = np.outer([1, 0.6], resample(music(SECONDS), 16_000, RATE))
    return (gain * (backing + np.resize(host_says(1, RATE), SECONDS * RATE))).clip(-0.999, 0.999)


def decoded(data):
    return decode_sound(io.BytesIO(data), "the result").samples


def test_node_command_and_function_give_the_same(comfy, models, quick_voice_path, tmp_path, monkeypatch):
    """The key stays, since transposing would magnify the rounding of the files between the commands."""
    # Mastered so loud that its parts would clip.
    path = write(comfy.base / "input/loud.wav", song_of(12), RATE)
    steps = {
        "song": node("LoadAudio", audio=path.name),
        "voice": node("MenuraLoadVoice", voice="singer.safetensors"),
        "separate": node("MenuraSeparate", audio=["song", 0], separator="demucs"),
        "mix": node("MenuraMix", vocal=["song", 0], backing=["separate", 1], original=["separate", 0], reverb=0.5),
        "cover": node("MenuraCover", voice=["voice", 0], audio=["song", 0], shift=12),
    }
    sockets = {"vocals": ["separate", 0], "music": ["separate", 1], "mixed": ["mix", 0], "cover": ["cover", 0]}
    sockets |= {"cover - dry vocal": ["cover", 1], "cover - wet vocal": ["cover", 2], "cover - backing": ["cover", 4]}
    heard = {f"{name}!": node("PreviewAudio", audio=link) for name, link in sockets.items()}
    outcome = succeed(comfy, steps | heard)
    assert all("so that none clips" in outcome.notices(step) for step in ("separate", "cover"))

    use_spleeter(monkeypatch, models)
    monkeypatch.setattr("menura.api._host", lambda device=None: RecordingHost(models))
    monkeypatch.setenv("MENURA_MODELS", str(models))
    monkeypatch.chdir(tmp_path)
    for line in (
        "separate SONG vocals.wav music.wav --separator demucs",
        "mix SONG music.wav mixed.wav --original vocals.wav --reverb 0.5",
        "cover VOICE SONG cover.wav --shift 12 --stems .",
    ):
        assert main([str({"SONG": path, "VOICE": quick_voice_path}.get(word, word)) for word in line.split()]) == 0
    song = read_sound(path).samples, RATE
    vocals, backing = menura.separate(*song, separator="demucs")
    stems = menura.cover_stems(menura.load_voice(quick_voice_path), *song, shift=12)
    results = [vocals, backing, menura.mix(song, backing, original=vocals, reverb=0.5), *stems.values()]
    for name, (samples, rate) in zip(sockets, results, strict=True):
        assert rate == RATE and samples.shape == song[0].shape and 0.1 < np.abs(samples).max() <= 1, name
        from_node = decoded(comfy.client.download("/view", **outcome.outputs[f"{name}!"]["audio"][0]))
        assert decibels_apart(from_node, samples) > 60, name
        assert decibels_apart(read_sound(tmp_path / f"{name}.wav").samples, samples) > 60, name


def test_a_datasets_recording_is_served_in_ranges_so_that_its_player_can_seek(comfy):
    address = f"http://{comfy.client.address}/menura/recording?recordings=my-recordings&file=01.ogg"
    with requests.Session() as session:
        session.trust_env = False
        whole, part = session.get(address), session.get(address, headers={"Range": "bytes=100-"})
    assert (whole.status_code, part.status_code) == (200, 206) and part.content == whole.content[100:]
    assert part.headers["Content-Range"] == f"bytes 100-{len(whole.content) - 1}/{len(whole.content)}"


@needs_a_browser
def test_a_dropped_song_becomes_a_mix_and_stems_that_play_in_step_and_download(comfy, tmp_path):
    with opened_page(comfy.client) as page:
        open_template(page, template_path("cover-a-song"))
        cover = panel(page, "Cover")
        drop(cover, {"My song.wav": write(tmp_path / "song.wav", song_of(1), RATE).read_bytes()})
        page.wait_for_function("app.graph.getNodeById(1).widgets[0].value === 'My song.wav'")
        set_widgets(page, "2", voice="singer.safetensors")
        saved = decoded(comfy.client.download("/view", **run(page, comfy)["4"]["audio"][0]))

        name, data = downloaded(cover.get_by_label("Download Mix"))
        assert name == "My song cover - mix.flac" and decibels_apart(decoded(data), saved) > 50
        name, data = downloaded(cover.get_by_label("Mix and stems"))
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            stems = {re.findall("- (.*).flac", one)[0]: decoded(archive.read(one)) for one in archive.namelist()}
        assert name == "My song cover.zip" and stems.keys() == {"mix", "dry vocal", "wet vocal", "backing"}
        assert all(stem.shape == (2, SECONDS * RATE) and rms(stem) > 0.01 for stem in stems.values())
        assert decibels_apart(stems["wet vocal"] + stems["backing"], stems["mix"]) > 80

        page.evaluate(_STOP_THE_CLOCK)
        mix, backing = (cover.get_by_role("button", name=name, exact=True) for name in ("Mix", "Backing"))
        plays(mix)
        expect(cover).to_contain_text("0:00.0 / 0:04.0")
        cover.get_by_label("Position").click()
        page.wait_for_function("Math.abs(player.currentTime - 2) < 0.1")
        place = page.evaluate("player.currentTime")
        plays(backing)
        assert "backing" in page.evaluate("player.currentSrc")
        backing.click()
        expect(backing).to_have_attribute("aria-pressed", "false")
        plays(backing)
        assert page.evaluate("player.currentTime") == pytest.approx(place, abs=0.1)
        cover.get_by_label("Position").evaluate("slider => (slider.value = 3.95, slider.oninput())")
        assert page.evaluate("player.currentTime") == pytest.approx(3.5, abs=0.1)
