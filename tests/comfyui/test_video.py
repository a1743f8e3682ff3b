"""Menura's video nodes, between ComfyUI's own."""

import shutil

import numpy as np
import pytest

from menura.audio.read import read_sound
from support.media import chirp, frames_of, heard_at, packets_of, turn, video
from support.prompts import CONVERT, conversion, node, saved_sounds, succeed
from support.sounds import rms, write


def saved(comfy, name, steps=None, audio=None):
    """`steps` lead from the loaded video to the one that is used."""
    used = ["used" if steps else "load", 0]
    prompt = (steps or {}) | {
        "load": node("LoadVideo", file=name),
        "sound": audio or node("MenuraVideoSound", video=used),
        "replace": node("MenuraReplaceSound", video=used, audio=["sound", 0]),
        "save": node("SaveVideo", video=["replace", 0], filename_prefix="clip", format="auto", codec="auto"),
    }
    outcome = succeed(comfy, prompt)
    return comfy.base / "output" / outcome.outputs["save"]["images"][0]["filename"], outcome.notices("replace")


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.webm"])
def test_save_video_copies_the_picture_and_the_sound_is_in_sync(name, comfy):
    source = video(comfy.base / "input" / name, sound_at=0.2, sounds=2)
    result, notices = saved(comfy, (turn(source) if name == "clip.mp4" else source).name)
    assert packets_of(result) == packets_of(source) and "Only the first" in notices
    assert frames_of(result)[0].rotation == frames_of(source)[0].rotation
    assert heard_at(result, chirp()) == pytest.approx(heard_at(source, chirp()), abs=0.0015)


def test_a_silent_video_takes_a_sound_of_another_length(comfy):
    video(comfy.base / "input/silent.mp4", sounds=0)
    write(comfy.base / "input/short.wav", chirp(1, 40_000), 40_000)
    result, notices = saved(comfy, "silent.mp4", audio=node("LoadAudio", audio="short.wav"))
    assert "lasts 1.0 s and the video 2.0 s" in notices and read_sound(result).length == 44_100


@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize("is_from_pictures", [False, True])
def test_trimmed_videos_and_those_made_from_pictures(is_trimmed, is_from_pictures, comfy):
    video(comfy.base / "input/plain.mp4")
    steps, start = {}, 0.5 * is_trimmed
    if is_from_pictures:
        steps["parts"] = node("GetVideoComponents", video=["load", 0])
        steps["made" if is_trimmed else "used"] = node("CreateVideo", images=["parts", 0], fps=10, audio=["parts", 1])
    if is_trimmed:
        whole = ["made" if is_from_pictures else "load", 0]
        steps["used"] = node("Video Slice", video=whole, start_time=start, duration=1, strict_duration=False)
    result, notices = saved(comfy, "plain.mp4", steps)
    frames = frames_of(result)
    assert len(frames) == (10 if is_trimmed else 20) and ("is trimmed" in notices) == is_trimmed
    assert np.mean(frames[0].to_ndarray(format="rgb24")) == pytest.approx(100 * start, abs=4.5)
    assert heard_at(result, chirp()) == pytest.approx(-start, abs=0.002)


def test_convert_previews_a_range_at_a_loudness(comfy, quick_voice_path):
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/previewed.safetensors")
    levels = []
    for loudness in (-30, -24):
        outcome = succeed(comfy, conversion("previewed.safetensors", preview="0.5-1.5", loudness=loudness))
        (sound,) = saved_sounds(comfy, outcome.outputs)
        assert sound.length == sound.rate and "The whole 0:02 will take about" in outcome.notices(CONVERT)
        levels.append(rms(sound.samples))
    assert levels[1] / levels[0] == pytest.approx(2, abs=0.03)


def test_a_preview_is_put_at_its_own_time_in_the_video(comfy, quick_voice_path):
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/previewed.safetensors")
    video(comfy.base / "input/long.mp4", sounds=0)
    steps = conversion("previewed.safetensors", preview="1-1.8")
    result, notices = saved(comfy, "long.mp4", steps | {"used": node("LoadVideo", file="long.mp4")}, steps[CONVERT])
    sound = read_sound(result)
    before, during = np.split(sound.samples[0], [round(0.95 * sound.rate)])
    assert "put at 0:01" in notices and rms(before) < 0.01 * rms(during)
