"""What a release promised: its names still work, and what it stored still opens."""

import os
import re
import shutil
from dataclasses import make_dataclass

import numpy as np
import pytest

import menura
from menura import Dataset, MenuraError
from menura.audio.read import read_sound
from menura.core.files import short_digest
from menura.core.settings import setting
from menura.core.tensor_files import decode_tensors, encode_tensors
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.training.run import Run
from menura.training.train import train
from menura.voices.pooling import LEAST_FRAMES
from support import surface
from support.marks import slow
from support.scenes import guest_says
from support.sounds import decibels_apart, write
from support.standins import RecordingHost
from support.stored import RUNS, convert_lines, result_of

NODE = {"widgets": [{"name": "a", "default": 1, "min": 0, "max": 5, "options": ["x"], "required": True}]}
after_the_first_release = pytest.mark.parametrize(
    "release", [one for one in surface.RELEASES if one.name != "1.0"], indirect=True, ids=lambda folder: folder.name
)


def test_commands_and_flags_are_kept():
    surface.assert_kept("commands", surface.commands())


def test_python_names_are_kept():
    surface.assert_kept("python", surface.python_names())


def test_keyword_settings_are_kept():
    surface.assert_kept("settings", surface.settings())


@pytest.mark.parametrize(
    ("change", "added", "is_break"),
    [
        ({"min": -1, "max": 9, "options": ["y", "x"], "required": False}, [{"name": "b", "required": False}], False),
        ({}, [{"name": "b", "required": True}], True),
        ({"name": "b"}, [NODE["widgets"][0]], True),
        *((change, [], True) for change in ({"default": 2}, {"min": 1}, {"max": 4}, {"options": ["y"]})),
    ],
)
def test_only_additions_pass_for_compatible(change, added, is_break):
    later = {"widgets": [NODE["widgets"][0] | change, *added]}
    assert any(surface.breaks({"Node": NODE}, {"Node": later, "New": NODE})) == is_break
    assert list(surface.breaks({"Node": NODE}, {})) == ["/Node is gone"]


@pytest.fixture(params=surface.RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / request.param.name))
    return tmp_path / request.param.name


@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize("recipe", [*(recipe for recipe in RUNS if recipe != "tts"), *slow("tts")])
def test_a_stored_model_sounds_as_it_did_and_its_run_goes_on(recipe, release, models, request, monkeypatch):
    host = RecordingHost(release / "models")
    if recipe == "tts":
        request.getfixturevalue("aligner")
        aligner = "encoders/facebook--wav2vec2-base-960h"
        shutil.copytree(models / aligner, release / "models" / aligner, copy_function=os.link)
    if release.name == "1.0":
        # These toy models make spikes. 1.0 turned the whole sound down for them, where a limiter now bends it.
        monkeypatch.setattr("menura.pipeline.placing.peak_limited", lambda blocks, rate: blocks)
    now, then = result_of(host, release, recipe), read_sound(release / f"heard/{recipe}.flac")
    # A conversion is now as loud as its source, which one of 1.0 was only roughly.
    assert decibels_apart(now.samples * then.samples.std() / now.samples.std(), then.samples) > 25
    run, dataset = Run.open(release / "runs" / recipe), Dataset.open(release / "dataset")
    train(host, dataset, run.folder, run.requested)
    assert host.said("already trained, to step 3")
    assert train(host, dataset, run.folder, run.requested | {"steps": 4}).parent == run.folder
    assert host.said("resuming from step 3")


@pytest.mark.slow
@after_the_first_release
def test_a_stored_clone_sounds_as_it_did_and_a_stored_conversion_is_known(release, host, aligner, monkeypatch):
    clone, line = menura.load_voice(release / "clone/clone.safetensors"), read_sound(release / "lines/line.wav")
    now = convert(host, clone, line, ConvertSettings(precision="fp32", retrieval=0.5, output_rate="input")).sound
    assert decibels_apart(now.samples, read_sound(release / "heard/clone.flac").samples) > 25
    monkeypatch.setenv("MENURA_MODELS", str(release / "models"))
    before = (release / "single/line.wav").read_bytes()
    menura.convert_file(menura.load_voice("runs/quick"), "lines/line.wav", "single/line.wav", shift=3)
    assert (release / "single/line.wav").read_bytes() != before


@pytest.mark.parametrize("name", ["quick.safetensors", "rvc.zip"])
def test_a_stored_voice_is_exported_without_its_recordings_frames(name, release, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(release / "models"))
    stored = menura.load_voice(release / "runs" / name.partition(".")[0])
    exported = menura.load_voice(menura.export(stored, release / name)[0])
    holds_frames = release.name in ("1.0", "50a956e")
    assert len(exported.index) <= len(stored.index) / (LEAST_FRAMES if holds_frames else 1)
    again = menura.load_voice(menura.export(exported, release / f"again-{name}")[0])
    assert again.index.equal(exported.index)


@pytest.mark.slow
@pytest.mark.parametrize("release", [surface.RELEASED / "50a956e"], indirect=True, ids=["50a956e"])
def test_a_stored_dataset_opens_and_loses_its_guest_when_it_is_prepared_again(release, host):
    stored, clips = Dataset.open(release / "podcast"), release / "podcast/clips"
    assert len(list(clips.iterdir())) > len(stored.recordings[0].clips)
    now = prepare(host, release / "talk", (), stored.folder, PrepareSettings(held_out=0.25))
    assert {path.stem for path in clips.iterdir()} == {
        clip.id for dataset in (stored, now) for clip in dataset.recordings[0].clips
    }


@pytest.mark.slow
@after_the_first_release
@pytest.mark.parametrize(("person", "kept"), [("", "talk.flac"), ("A", "talk.flac"), ("B", "guest.flac")])
def test_a_stored_datasets_letters_keep_their_people_when_the_guest_comes_to_speak_most(person, kept, release, host):
    write(release / "talk/more.wav", np.concatenate([guest_says(number) for number in (5, 7, 5, 7)]))
    dataset = prepare(host, release / "talk", (), release / "podcast", PrepareSettings.of({"person": person}))
    paths = [recording.path for recording in dataset.recordings]
    assert kept in paths and ("more.wav" in paths) == (person == "B")


def test_a_stored_batch_job_is_not_done_again(release):
    for _ in range(2):
        assert [line.status for line in convert_lines(RecordingHost(release / "models"), release)] == ["unchanged"]
    assert [path.name for path in release.glob("job/*.csv")] == ["report.csv"]
    assert "unchanged" in (release / "job/report.csv").read_text(encoding="utf-8")


def test_a_stored_datasets_report_has_all_that_a_new_one_has(release, dataset):
    assert menura.inspect(release / "dataset").keys() == menura.inspect(dataset.folder).keys()


def resume(release):
    run = Run.open(release / "runs/quick")
    dataset = Dataset.open(release / "dataset")
    train(RecordingHost(release / "models"), dataset, run.folder, run.requested | {"steps": 4})


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("dataset/dataset.json", resume),
        ("runs/quick/run.json", resume),
        ("runs/quick/checkpoints/*", resume),
        ("runs/flow/voice.safetensors", lambda release: menura.load_voice(release / "runs/flow/voice.safetensors")),
        ("runs/tts/model.safetensors", lambda release: menura.load_model(release / "runs/tts/model.safetensors")),
        ("job/.menura-batch.jsonl", lambda release: convert_lines(RecordingHost(release / "models"), release)),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(pattern, use, release):
    (path,) = release.glob(pattern)
    if path.suffix == ".safetensors":
        tensors, metadata = decode_tensors(path.read_bytes(), path.name)
        newer = encode_tensors(tensors, metadata | {"format": 99})
    else:
        newer, count = re.subn(rb'"format": 1\b', b'"format": 99', path.read_bytes())
        assert count
    path.write_bytes(newer)
    with pytest.raises(MenuraError, match=r"newer Menura \(format 99\)\. Update Menura"):
        use(release)
    assert path.read_bytes() == newer


def test_a_stored_digest_outlasts_a_new_setting():
    later = make_dataclass(
        "Later", [("added", int, setting(3, "", limits=(0, 9)))], bases=(ConvertSettings,), frozen=True
    )
    assert short_digest(later(seed=1)) == short_digest(ConvertSettings(seed=1)) != short_digest(later(seed=1, added=4))


@pytest.mark.parametrize(("recipe", "kind"), [("vocoder", menura.VocoderModel), ("tts", menura.SpeechModel)])
def test_a_model_opens_from_its_runs_folder(recipe, kind, release):
    assert isinstance(menura.load_model(release / "runs" / recipe), kind)
