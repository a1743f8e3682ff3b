"""A job gives the same samples, files and notices as a node, a command and a Python function."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

import menura
from menura.audio.read import read_sound
from menura.cli import main
from support.prompts import SAVE, node, saved_sounds, succeed
from support.scenes import RATE, guest_says, host_says, scene, with_echo
from support.sounds import ROOT, decibels_apart, vowel, write

VOICE, AUDIO, JOB = "123"
# On some processors 'auto' analyses in bf16, whose result depends on the number of threads.
EXACT = {"precision": "fp32", "output_rate": "input"}


class Doors:
    """The three ways to a job. Each gives its result, and its notices without the names of files."""

    def __init__(self, comfy, folder, capsys, caplog):
        self.comfy, self.folder, self._capsys, self._caplog = comfy, folder, capsys, caplog
        self.inputs, self.outputs = comfy.base / "input/parity", comfy.base / "output/menura"

    def recording(self, name, samples):
        return write(self.inputs / name, samples, subtype="PCM_24")

    def model(self, path):
        """Under the name that the nodes list."""
        (folder := self.comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
        return shutil.copy(path, folder / f"parity-{path.parent.name}.safetensors").name

    def node(self, prompt):
        outputs = succeed(self.comfy, prompt).outputs
        return outputs, self._plain(outputs[JOB]["text"])

    def command(self, *arguments, **settings):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        assert main([*map(str, arguments), *flags, "--device", "cpu"]) == 0
        self.printed, said = self._capsys.readouterr()
        return self._plain(said.splitlines())

    def function(self, function, *arguments, **settings):
        self._caplog.clear()
        result = function(*arguments, **settings, device="cpu")
        return result, self._plain(record.message for record in self._caplog.records if record.name == "menura")

    @staticmethod
    def _plain(notices):
        lines = "\n".join(notices).splitlines()
        # On a slow machine a command also logs its progress. A missing model is to be saved in each one's own folder.
        lines = [line.partition(" and save it as ")[0] for line in lines if not re.match(r" *\d+% ", line)]
        return [re.sub(r"^(The audio|\S+\.wav):? ", "", line) for line in lines]


@pytest.fixture
def doors(comfy, models, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    monkeypatch.chdir(tmp_path)
    return Doors(comfy, tmp_path, capsys, caplog)


def graph(job, source=None, loader=None):
    prompt = {JOB: job}
    if source:
        prompt[AUDIO] = node("LoadAudio", audio=f"parity/{source.name}")
        job["inputs"]["audio"] = [AUDIO, 0]
    return prompt | ({VOICE: loader} if loader else {})


def assert_same_sound(doors, prompt, arguments, function, decibels=50, **settings):
    """`function` has all but the settings. Gives the notices."""
    prompt[JOB]["inputs"].update(settings)
    outputs, shown = doors.node(prompt | {SAVE: node("SaveAudio", audio=[JOB, 0], filename_prefix="parity")})
    printed = doors.command(*arguments, "out.wav", **settings)
    (samples, rate), logged = doors.function(function, **settings)
    for sound in (*saved_sounds(doors.comfy, outputs), read_sound(doors.folder / "out.wav")):
        assert (sound.rate, sound.samples.shape) == (rate, np.atleast_2d(samples).shape)
        # Save Audio writes 16 bits.
        assert decibels_apart(sound.samples, samples) > decibels
    assert shown == printed == logged
    return "\n".join(shown)


def talk():
    return scene(host=host_says(2), guest=guest_says(1))[0]


def test_convert(doors, quick_voice_path):
    source, voice = doors.recording("line.wav", host_says(1)[: 2 * RATE]), menura.load_voice(quick_voice_path)
    loader = node("MenuraLoadVoice", voice=doors.model(quick_voice_path))
    said = assert_same_sound(
        doors,
        graph(node("MenuraConvert", voice=[VOICE, 0]), source, loader),
        ("convert", quick_voice_path, source),
        lambda **settings: menura.convert(voice, read_sound(source).samples, RATE, **settings),
        **EXACT | {"shift": 3, "retrieval": 0.8, "seed": 5, "loudness": -20, "flow_steps": 3},
    )
    assert "shifted by +3" in said and "'flow_steps' has no effect" in said


def test_recast(doors, quick_voice_path):
    source, voice = doors.recording("talk.wav", talk()), menura.load_voice(quick_voice_path)
    loader = node("MenuraLoadVoice", voice=doors.model(quick_voice_path))
    said = assert_same_sound(
        doors,
        graph(node("MenuraRecast", **{"voices.B": [VOICE, 0]}), source, loader),
        ("recast", f"--cast=B={quick_voice_path}", source),
        lambda **settings: menura.recast({"B": voice}, read_sound(source).samples, RATE, **settings),
        **EXACT,
    )
    assert "Only person B is converted" in said


def test_clean(doors):
    source = doors.recording("echo.wav", with_echo(host_says(1)[: 3 * RATE]))
    said = assert_same_sound(
        doors,
        graph(node("MenuraCleanAudio"), source),
        ("clean", source),
        lambda **settings: menura.clean(read_sound(source).samples, RATE, **settings),
    )
    assert "Echo is turned down" in said


def test_repair(doors, stored_flow_path):
    source, voice = doors.recording("vowel.wav", vowel(1)), menura.load_voice(stored_flow_path)
    loader = node("MenuraLoadVoice", voice=doors.model(stored_flow_path))
    assert_same_sound(
        doors,
        graph(node("MenuraRepairAudio", voice=[VOICE, 0], spans="0.4-0.5"), source, loader),
        ("repair", stored_flow_path, "0.4-0.5", source),
        lambda **settings: menura.repair(voice, read_sound(source).samples, RATE, "0.4-0.5", **settings),
        flow_steps=2,
    )


def test_sample(doors, stored_flow_path):
    loader = node("MenuraLoadVoice", voice=doors.model(stored_flow_path))
    assert_same_sound(
        doors,
        graph(node("MenuraSampleAudio", voice=[VOICE, 0]), loader=loader),
        ("sample", stored_flow_path),
        lambda **settings: menura.sample(menura.load_voice(stored_flow_path), **settings),
        seconds=0.5,
        flow_steps=2,
    )


def test_resynthesize(doors, stored_vocoder_path):
    source, loader = (
        doors.recording("vowel.wav", vowel(1)),
        node("MenuraLoadVocoder", model=doors.model(stored_vocoder_path)),
    )
    assert_same_sound(
        doors,
        graph(node("MenuraResynthesize", vocoder=[VOICE, 0]), source, loader),
        ("resynthesize", stored_vocoder_path, source),
        lambda device: menura.resynthesize(menura.load_model(stored_vocoder_path), read_sound(source).samples, RATE),
    )


def test_pitch(doors):
    source, edits = doors.recording("vowel.wav", vowel(1)), {"tune": 1, "key": "D"}
    prompt = {
        AUDIO: node("LoadAudio", audio="parity/vowel.wav"),
        "track": node("MenuraExtractPitch", audio=[AUDIO, 0]),
        JOB: node("MenuraEditPitch", pitch_track=["track", 0], **edits),
        SAVE: node("MenuraSavePitch", pitch_track=[JOB, 0], name="parity"),
    }
    outputs, shown = doors.node(prompt)
    printed = doors.command("pitch", source, "out.csv", **edits)
    track, logged = doors.function(menura.pitch, read_sound(source).samples, RATE, **edits)
    saved = doors.comfy.client.download("/view", **outputs[SAVE]["files"][0])
    assert saved == (doors.folder / "out.csv").read_bytes() == track.encode()
    assert shown == printed == logged != []


def test_speakers(doors):
    source = doors.recording("talk.wav", talk())
    outputs, shown = doors.node(graph(node("MenuraFindSpeakers", name="parity"), source))
    printed = doors.command("speakers", source, "out.csv")
    turns, logged = doors.function(menura.speakers, source)
    assert doors.comfy.client.download("/view", **outputs[JOB]["files"][0]) == (doors.folder / "out.csv").read_bytes()
    assert outputs[JOB]["speakers"][0]["turns"] == list(map(list, turns))
    # The node also says where it wrote the table.
    assert shown[:-1] == printed == logged != []


def test_convert_folder(doors, quick_voice_path):
    lines, settings = doors.recording("lines/good.wav", vowel(1)).parent, EXACT | {"shift": 2, "loudness": -20}
    doors.recording("lines/short.wav", vowel(0.2))
    loader = node("MenuraLoadVoice", voice=doors.model(quick_voice_path))
    job = node("MenuraConvertFolder", voice=[VOICE, 0], files="parity/lines", name="parity", **settings)
    outputs, shown = doors.node(graph(job, loader=loader))
    printed = doors.command("convert-folder", quick_voice_path, lines, "command", **settings)
    voice = menura.load_voice(quick_voice_path)
    rows, logged = doors.function(menura.convert_folder, voice, lines, "function", **settings)
    assert outputs[JOB]["lines"] == rows and shown == printed == logged
    assert shown[-1].startswith("2 converted") and "very short" in "".join(shown)
    wanted = doors.folder / "function"
    for folder in (doors.outputs / "converted/parity", doors.folder / "command"):
        assert (folder / "report.csv").read_bytes() == (wanted / "report.csv").read_bytes()
        assert decibels_apart(read_sound(folder / "good.wav").samples, read_sound(wanted / "good.wav").samples) > 50


def test_blend_and_export(doors, quick_voice_path):
    prompt = {
        VOICE: node("MenuraLoadVoice", voice=doors.model(quick_voice_path)),
        JOB: node("MenuraBlendVoices", first=[VOICE, 0], second=[VOICE, 0], amount=0.3),
        SAVE: node("MenuraExportVoice", voice=[JOB, 0], name="parity", format="safetensors"),
    }
    saved = doors.comfy.client.download("/view", **doors.node(prompt)[0][SAVE]["files"][0])
    doors.command("blend", quick_voice_path, quick_voice_path, "command/parity.safetensors", amount=0.3)
    voice = menura.load_voice(quick_voice_path)
    (exported,) = menura.export(menura.blend(voice, voice, amount=0.3), "function/parity.safetensors")
    assert saved == (doors.folder / "command/parity.safetensors").read_bytes() == exported.read_bytes()


def test_prepare(doors):
    recordings = doors.recording("takes/one.wav", host_says(1)).parent
    _, shown = doors.node(graph(node("MenuraPrepareDataset", name="parity", recordings="parity/takes", clip_seconds=3)))
    printed = doors.command("prepare", recordings, "command/parity", clip_seconds=3)
    dataset, logged = doors.function(menura.prepare, recordings, "function/parity", clip_seconds=3)
    for folder in (doors.outputs / "datasets/parity", doors.folder / "command/parity"):
        assert json.loads((folder / "dataset.json").read_bytes())["version"] == dataset.version
    assert shown == printed == logged != []


def test_clone(doors, monkeypatch):
    # The real encoder is in the user's cache.
    monkeypatch.delenv("MENURA_MODELS")
    source, settings = doors.recording("clip.wav", host_says(1)), {"steps": 2, "sample_rate": "24000", "person": "all"}
    outputs, shown = doors.node(graph(node("MenuraCloneVoice", name="parity-clone", **settings), source))
    printed = doors.command("clone", source, "clone.safetensors", **settings)
    voice, logged = doors.function(menura.clone, source, **settings)
    for path in (doors.outputs / "exports" / outputs[JOB]["files"][0]["filename"], doors.folder / "clone.safetensors"):
        other = menura.load_voice(path)
        assert (other.sample_rate, other.info.inputs) == (voice.sample_rate, voice.info.inputs)
        torch.testing.assert_close(other.state_dict(), voice.state_dict(), atol=2e-3, rtol=2e-3)
    # Each names the voice in its own way, and the node also says where it keeps it.
    assert len({re.sub("'.*?'", "", "".join(said)) for said in (shown[:-1], printed, logged)}) == 1


def test_score(doors, quick_voice_path):
    source = doors.recording("scored/line.wav", guest_says(1)[: 2 * RATE])
    loader = node("MenuraLoadVoice", voice=doors.model(quick_voice_path))
    job = node("MenuraScoreVoice", voice=[VOICE, 0], sources="parity/scored")
    outputs, shown = doors.node(graph(job, loader=loader))
    printed = doors.command("score", quick_voice_path, sources=source.parent)
    scores, logged = doors.function(menura.score, menura.load_voice(quick_voice_path), sources=source.parent)
    assert outputs[JOB]["scores"][0] == json.loads(doors.printed) == scores
    # Transformers prints a bar while it loads Whisper.
    assert shown == printed[-len(shown) :] == logged


def test_speak(doors):
    path = ROOT / "tests/released/50a956e/runs/tts/model.safetensors"
    loader = node("MenuraLoadSpeechModel", model=doors.model(path))
    assert_same_sound(
        doors,
        graph(node("MenuraSpeak", model=[VOICE, 0], text="Good morning."), loader=loader),
        ("speak", path, "Good morning."),
        lambda **settings: menura.speak(menura.load_model(path), "Good morning.", **settings),
        # After three steps of training it is so faint that 16 bits hold little more.
        decibels=35,
        speed=1.5,
    )


def test_mix_puts_a_saved_preview_at_its_own_time(doors, quick_voice_path):
    source, backing = doors.recording("song.wav", vowel(2)), doors.recording("backing.wav", 0.1 * vowel(2))
    vocal = menura.convert_file(menura.load_voice(quick_voice_path), source, doors.inputs / "part.wav", preview="1-2")
    prompt = {name: node("LoadAudio", audio=f"parity/{name}.wav") for name in ("part", "backing")}
    prompt[JOB] = node("MenuraMix", vocal=["part", 0], backing=["backing", 0])
    outputs, shown = doors.node(prompt | {SAVE: node("SaveAudio", audio=[JOB, 0], filename_prefix="parity")})
    assert main(["mix", str(vocal), str(backing), "out.wav"]) == 0
    assert (
        decibels_apart(saved_sounds(doors.comfy, outputs)[0].samples, read_sound(doors.folder / "out.wav").samples) > 50
    )
    assert "it is put at 0:01" in shown[0]
