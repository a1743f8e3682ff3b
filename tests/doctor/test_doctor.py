"""The self-test, and the command for a first GPU."""

import functools
import getpass
import json
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from menura import MenuraError
from menura.audio.sound import Sound
from menura.cli import main
from menura.core import published
from menura.core.files import write_bytes
from menura.doctor import model_files, self_test
from menura.doctor.findings import anonymous, examine
from menura.doctor.smoke_test import ENCODER, Fixtures, SmokeTest
from menura.features.pitch import FCPE_FILE
from support.runs import throw
from support.sounds import ROOT, vowel
from support.standins import TINY_ENCODER, RecordingHost, save, snapshot


@pytest.fixture(scope="module")
def smoke_test(tmp_path_factory):
    return SmokeTest(Fixtures.build(tmp_path_factory.mktemp("fixtures")), recipe="rvc", encoder=ENCODER, batch_size=1)


@pytest.mark.slow
def test_each_fault_is_named_without_a_download_or_a_private_path(
    models, tmp_path, monkeypatch, capsys, without_packaged_weights
):
    folder = tmp_path / "Jane Doe/models"
    save(folder / "pitch/rmvpe.pt", {"weight": torch.ones(1)})
    shutil.copytree(models / "encoders" / TINY_ENCODER, folder / "encoders/mine")
    without_packaged_weights(FCPE_FILE)
    monkeypatch.setenv("MENURA_MODELS", str(folder))
    for name in ("download", "on_hub"):
        monkeypatch.setattr(published, name, lambda *_: throw(SystemExit("it downloads")))
    monkeypatch.setitem(sys.modules, "pyloudnorm", None)
    before = snapshot(tmp_path)
    assert main(["doctor", "--device", "cpu"]) == 1
    report = capsys.readouterr().out
    for line in (
        "2 faults found.",
        "[FAULT] RMVPE (rmvpe.pt): <models>/pitch",
        "Delete it, and Menura will download the right file.",
        "[FAULT] pyloudnorm: All but mixing will work.",
        "[ok] Encoder mine: model.safetensors gives features of width 32",
        "[absent] FCPE",
        "[ok] Training step",
        "[ok] Conversion",
    ):
        assert line in report
    assert "Jane" not in report and tmp_path.name not in report
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("content", [b"", b"<html>", b"junk" * 9, b"PK\x03\x04 cut short"])
def test_a_damaged_model_is_named_with_a_cure_that_can_be_followed(content, tmp_path):
    whisper, wav2vec2 = "encoders/openai--whisper-base", "encoders/facebook--wav2vec2-base-960h"
    published_files = ["pitch/rmvpe.pt", "encoders/hubert_base.pt", "separators/ul-unas.tar", "bases/f0G40k.pth"]
    published_files += [f"{wav2vec2}/config.json", f"{whisper}/model.safetensors"]
    own_files = ["encoders/mine.pt", "bases/G_mine.pth"]
    whole = {f"{whisper}/{name}.json": b"{}" for name in ("config", "generation_config", "tokenizer")}
    for name, data in (whole | dict.fromkeys(published_files + own_files, content)).items():
        write_bytes(tmp_path / name, data)
    host = RecordingHost(tmp_path)
    checks = model_files._checks(host)
    # Those whose weights come with a package are whole.
    names = [name for name in checks if not name.startswith(("FCPE", "Resemblyzer", "Distill"))]
    findings = [examine(name, model_files._run, checks[name], host) for name in names]
    faults = {finding.text.partition(" is ")[0]: finding.text for finding in findings if finding.status == "FAULT"}
    assert faults.keys() == {str(tmp_path / name) for name in published_files + own_files}
    for name in published_files:
        assert faults[str(tmp_path / name)].endswith(". Delete it, and Menura will download the right file.")
    for name in own_files:
        assert "from where you got it" in faults[str(tmp_path / name)]
    assert not re.search("Choose a model|from its makers|Get it again", " ".join(faults.values()))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"C:\Users\Jane Doe\My Album\a.pt is bad. Delete it.", "…/a.pt is bad. Delete it."),
        (r"No file '\\nas\jdoe\b.pt'", "No file '…/b.pt'"),
        (
            "/home/jdoe/x y/a.so: undefined symbol. Save it as /mnt/big/b.pt",
            "…/a.so: undefined symbol. Save it as …/b.pt",
        ),
        ("JDoe_voice.pth in /home/jdoe", "<user>_voice.pth in …/<user>"),
        (
            "See https://pytorch.org/get-started/ and/or fp16/bf16",
            "See https://pytorch.org/get-started/ and/or fp16/bf16",
        ),
    ],
)
def test_paths_and_names_are_taken_out(text, shown, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "jdoe")
    assert anonymous(text, {}) == shown


def test_an_unforeseen_error_is_a_fault_with_its_place():
    finding = examine("x", lambda: throw(RuntimeError("CUDA error: no kernel image")))
    assert finding.status == "FAULT"
    assert "RuntimeError in runs.py" in finding.text and "no kernel image. Update the GPU's driver" in finding.text


def test_a_pytorch_that_cannot_use_the_card_is_a_fault(host, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(MenuraError, match="was built without CUDA"):
        self_test._device(host)


@pytest.mark.parametrize(("gain", "words"), [(3, "off the CPU's"), (torch.nan, "NaN or infinite")])
@pytest.mark.slow
def test_a_device_that_computes_a_step_wrongly_is_caught(gain, words, smoke_test, host):
    with smoke_test.stepping(host, "fp32") as runner:
        assert smoke_test.check_step(runner, "fp32") == 0
        runner.recipe.synthesizer.decoder.register_forward_hook(lambda module, given, audio: audio * gain)
        with pytest.raises(MenuraError, match=words):
            smoke_test.check_step(runner, "fp32")


@pytest.mark.slow
def test_reduced_precision_passes_with_an_error_that_follows_its_bits(smoke_test, host):
    errors = {}
    for precision in ("bf16", "fp16"):
        with smoke_test.stepping(host, precision) as runner:
            errors[precision] = smoke_test.check_step(runner, precision)
    assert 0 < 2 * errors["fp16"] < errors["bf16"] < 0.03
    assert 0 < smoke_test.check_sound(host, "bf16", functools.partial(self_test.converted, smoke_test)) < 1


@pytest.mark.slow
def test_a_device_that_converts_wrongly_is_caught(smoke_test, tmp_path):
    def render(host, precision):
        sound = self_test.converted(smoke_test, host, precision)
        return replace(sound, samples=sound.samples * (1 if precision == "fp32" else 0.5))

    with pytest.raises(MenuraError, match=r"In bf16, the sound is \d\.\d dB off the CPU's. Set 'precision' to fp32"):
        smoke_test.check_sound(RecordingHost(tmp_path), "bf16", render)


@pytest.mark.slow
def test_speech_may_be_a_few_frames_shorter_on_another_device_but_no_more(smoke_test, host):
    def error_at(seconds):
        def render(host, precision):
            return Sound(vowel(2 if precision == "fp32" else seconds)[None], 16_000)

        return smoke_test.check_sound(host, "bf16", render)

    assert error_at(1.98) < 0.1
    with pytest.raises(MenuraError, match="another length"):
        error_at(1.7)


@pytest.mark.release
def test_the_command_for_a_first_gpu_runs_at_toy_size(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "gpu", tmp_path / "report.json", "--toy", "--device", "cpu"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    parts = {row["part"]: row for row in json.loads((tmp_path / "report.json").read_text())["parts"]}
    totals = {"bf16": 0.0, "fp16": 0.0}
    for recipe in ("quick", "rvc", "vits-svc", "vocoder", "flow", "tts"):
        # The same device in the same precision, so the step and the sound must repeat.
        assert parts[f"{recipe} step fp32"]["loss_error"] < 1e-5
        assert parts[f"{recipe} sound fp32"]["spectrum_error_db"] < 1e-3
        for precision in totals:
            loss_error = parts[f"{recipe} step {precision}"]["loss_error"]
            totals[precision] += loss_error
            # The vocoder's last layer starts at zero, so fp16's rounding can vanish in its float32 loss.
            assert loss_error > 0 or (recipe, precision) == ("vocoder", "fp16")
            assert loss_error < {"bf16": 0.03, "fp16": 0.01}[precision]
            assert 0 < parts[f"{recipe} sound {precision}"]["spectrum_error_db"] < 1
    # fp16 has three more bits of precision.
    assert totals["fp16"] < totals["bf16"] / 2
    assert parts["conversion speed"]["wall"] > 0 < parts["training speed"]["wall"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [("os.abort()", "ended with status"), pytest.param("time.sleep(600)", "was stopped", marks=pytest.mark.slow)],
)
def test_a_part_that_crashes_or_hangs_keeps_what_it_had_found(ending, words):
    run_part = runpy.run_path(str(Path(ROOT, "benchmarks/gpu.py")))["run_part"]
    found, failed = run_part("a", ["-c", f"import os, time; print('{{\"b\": 1}}', flush=True); {ending}"], 3)
    assert found == {"part": "a", "b": 1}
    assert words in failed["failure"]
