"""Menura replaces only its own unchanged result of the same job, and never takes one as input."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import menura
from menura import MenuraError
from menura.cli import main
from menura.jobs import convert as converting
from menura.voices.voice import PitchRange
from support.runs import locked_by_another_process
from support.sounds import ROOT, copy_sample, vowel, write
from support.standins import snapshot

HALF_WRITTEN = """
import os, sys, pathlib
import devkit.audio_only  # It spares the import of PyTorch.
from menura.core.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as stream:
    os._exit(1)
"""


@pytest.fixture
def command(models, tmp_path, monkeypatch, capsys, quick_voice_path):
    """Runs in the test's folder, with V for a voice. Gives what was said, and asserts the status."""
    monkeypatch.setenv("MENURA_MODELS", str(models))
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main([str(quick_voice_path) if word == "V" else word for word in line.split()])
        said = capsys.readouterr().err
        assert found == status, said
        return said

    return run


def visible(folder):
    return {path: data for path, data in snapshot(folder).items() if path.name != ".lock"}


@pytest.mark.parametrize(
    ("files", "line", "named"),
    [
        (["day1/take1.wav", "day2/take1.wav"], "convert V day1 day2", "take1.wav"),
        (["in/a.wav", "in/act2/a.wav"], "convert V in in/act2", "a.wav"),
        (["a.wav", "b.wav"], "convert V a.wav b.wav", "b.wav"),
        (["a.wav", "b.wav"], "pitch a.wav b.wav", "b.wav"),
        (["a.wav", "b.wav"], "resynthesize V a.wav b.wav", "b.wav"),
        (["a.wav", "b.wav"], "repair V 0.1-0.2 a.wav b.wav", "b.wav"),
        (["b.wav"], "speak V hello b.wav", "b.wav"),
        (["recordings.zip"], "export V recordings.zip", "recordings.zip"),
        (["recordings.zip"], "blend V V recordings.zip", "recordings.zip"),
        (["mine.index"], "export V mine.pth", "mine.index"),
    ],
)
def test_a_file_of_the_users_is_refused_by_name(command, tmp_path, files, line, named):
    for number, name in enumerate(files):
        made = write(tmp_path / "made.wav", vowel(0.5, f0=200 + 7 * number))
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        made.rename(tmp_path / name)
    before = visible(tmp_path)
    said = command(line, 1)
    assert named in said and "--overwrite" in said and "Synthesizing" not in said
    assert visible(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "result", "other_setting"),
    [
        ("convert V in out", "out/a.wav", "--seed 1"),
        ("convert V in/a.wav b.wav", "b.wav", "--shift 2"),
        ("pitch in/a.wav a.csv", "a.csv", "--tune 1"),
        ("export V v.zip", "v.zip", ""),
    ],
)
def test_the_same_job_runs_again_until_its_result_is_edited(command, tmp_path, line, result, other_setting):
    write(tmp_path / "in/a.wav", vowel(0.5, f0=226))
    command(line)
    first = (tmp_path / result).read_bytes()
    command(f"{line} {other_setting}")
    second = (tmp_path / result).read_bytes()
    assert (first != second) == bool(other_setting)
    edited = second[:-9] + bytes([second[-9] ^ 1]) + second[-8:]
    (tmp_path / result).write_bytes(edited)
    assert "was changed since" in command(line, 1)
    assert (tmp_path / result).read_bytes() == edited
    command(f"{line} --overwrite")
    assert (tmp_path / result).read_bytes() == first


def test_another_folders_lines_of_the_same_names_are_another_job(command, tmp_path):
    write(tmp_path / "hero/1.wav", vowel(0.5, f0=200))
    write(tmp_path / "villain/1.wav", vowel(0.5, f0=120))
    command("convert V hero out")
    before = snapshot(tmp_path / "out")
    for flags in ("", "--dry-run"):
        assert "made by another job" in command(f"convert V villain out {flags}", 1)
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("places", ["in out", "in/a.wav b.wav"])
def test_another_voice_is_another_job_but_the_same_one_trained_again_is_not(
    command, tmp_path, places, quick_voice_path
):
    write(tmp_path / "in/a.wav", vowel(0.5))
    shutil.copy(quick_voice_path, tmp_path / "hero.safetensors")
    command(f"convert hero.safetensors {places}")
    before = visible(tmp_path)
    assert "made by another job" in command(f"convert V {places} --seed 1", 1)
    assert visible(tmp_path) == before
    voice = menura.load_voice(quick_voice_path)
    next(voice.parameters()).data *= 1.1
    menura.export(voice, tmp_path / "hero.safetensors", overwrite=True)
    before = visible(tmp_path)
    command(f"convert hero.safetensors {places}")
    assert any(data != before[path] for path, data in visible(tmp_path).items() if path.suffix == ".wav")


def test_a_batch_in_another_voice_is_not_taken_for_a_correction(command, tmp_path, quick_voice_path):
    write(tmp_path / "in/a.wav", vowel(0.5))
    shutil.copy(quick_voice_path, tmp_path / "hero.safetensors")
    command("convert hero.safetensors in out")
    command("convert V in out --seed 1 --overwrite")
    assert "made by another job" in command("convert hero.safetensors in out", 1)


@pytest.mark.parametrize("correction", ["in/a.wav out/a.wav --shift 9", "in/fix.csv out"])
def test_a_line_that_another_command_corrected_is_kept(command, tmp_path, correction):
    write(tmp_path / "in/a.wav", vowel(0.5))
    (tmp_path / "in/fix.csv").write_text("file,shift\na.wav,9\n")
    command("convert V in out")
    first = (tmp_path / "out/a.wav").read_bytes()
    assert "made by another job" in command(f"convert V {correction}", 1)
    command(f"convert V {correction} --overwrite")
    command(f"convert V {correction} --seed 2")
    corrected = (tmp_path / "out/a.wav").read_bytes()
    assert "is kept" in command("convert V in out")
    assert "made by another job" in command("convert V in out --seed 1", 1)
    assert (tmp_path / "out/a.wav").read_bytes() == corrected != first


def test_recordings_in_the_output_folder_are_named(command, tmp_path):
    write(tmp_path / "in/a.wav", vowel(0.5))
    write(tmp_path / "in/act2/b.wav", vowel(0.6))
    for _ in range(2):
        assert "Passed over b.wav in the output folder act2" in command("convert V in in/act2")


def test_not_even_overwrite_replaces_the_input(command, tmp_path):
    before = write(tmp_path / "a.wav", vowel(0.5)).read_bytes()
    for line in ("convert V a.wav a.wav", "pitch a.wav a.wav"):
        assert "would replace" in command(f"{line} --overwrite", 1)
    assert (tmp_path / "a.wav").read_bytes() == before


def linked(source, target):
    """A folder can have no hard link."""
    (os.symlink if source.is_dir() else os.link)(source, target)


def copied(source, target):
    """As with exFAT through FUSE, where only the size and the time show that it is one file."""
    (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)


@pytest.mark.parametrize("respell", [linked, copied])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("convert-folder V lines Lines", "lines"),
        ("convert V table.csv .", "a.wav"),
        ("mix a.wav b.wav B.wav", "b.wav"),
        ("convert V a.wav B.wav --only b.wav", "b.wav"),
        ("export v.safetensors V.safetensors", "v.safetensors"),
    ],
)
def test_no_input_is_replaced_on_a_disk_that_ignores_case(command, tmp_path, quick_voice_path, respell, line, name):
    for place in ("a.wav", "b.wav", "lines/a.wav"):
        write(tmp_path / place, vowel(0.5))
    shutil.copy(quick_voice_path, tmp_path / "v.safetensors")
    (tmp_path / "table.csv").write_text("file\nA.wav\n")
    if not (tmp_path / name.capitalize()).exists():
        respell(tmp_path / name, tmp_path / name.capitalize())
    before = visible(tmp_path)
    assert "replace" in command(f"{line} --overwrite", 1)
    assert visible(tmp_path) == before


def test_two_stems_are_never_one_file(command, tmp_path):
    write(tmp_path / "a.wav", vowel(0.5))
    assert "would be one file" in command("separate a.wav stem.wav Stem.wav", 1)


def test_python_does_not_replace_the_clip_that_names_a_person(quick_voice_path, tmp_path):
    source, clip = write(tmp_path / "a.wav", vowel(0.5)), write(tmp_path / "only.wav", vowel(0.6))
    with pytest.raises(MenuraError, match="which the job reads"):
        menura.convert_file(menura.load_voice(quick_voice_path), source, clip, only=clip, overwrite=True)


@pytest.mark.parametrize("places", ["in/a.wav out/a.wav", "in out"])
@pytest.mark.parametrize("runs_again", [False, True])
def test_a_file_that_is_saved_while_the_job_runs_stays_and_so_does_the_result(
    command, tmp_path, monkeypatch, places, runs_again
):
    write(tmp_path / "in/a.wav", vowel(0.5))
    (tmp_path / "out").mkdir()
    if runs_again:
        command(f"convert V {places} --seed 1")
    write_like = converting.Like.write
    monkeypatch.setattr(converting, "_LONGEST_IN_MEMORY_SECONDS", 0)

    def save_meanwhile(*arguments):
        (tmp_path / "out/a.wav").write_bytes(b"mine")
        return write_like(*arguments)

    monkeypatch.setattr(converting.Like, "write", save_meanwhile)
    assert "The result is in a-2.wav" in command(f"convert V {places}", 1)
    assert (tmp_path / "out/a.wav").read_bytes() == b"mine"
    assert menura.inspect(tmp_path / "out/a-2.wav")["seconds"] == 0.5
    assert not list((tmp_path / "out").rglob("*.npy"))


def test_a_result_is_known_by_its_content_and_not_by_its_name(command, tmp_path):
    copy_sample(tmp_path / "rec", [1])
    source = write(tmp_path / "x.wav", vowel(0.5))
    command("convert V x.wav rec/two.wav")
    assert "Passed over what Menura itself made: two.wav" in command("convert V rec out --dry-run")
    command("prepare rec named --include two.wav")
    assert len(menura.inspect(tmp_path / "named")["files"]) == 2
    source.replace(tmp_path / "rec/two.wav")
    assert "2 to convert" in command("convert V rec out --dry-run")


def test_another_persons_voice_under_the_same_name_does_not_replace_the_export(command, tmp_path, quick_voice_path):
    voice = menura.load_voice(quick_voice_path)
    for gain, status in ((1.0, 0), (1.1, 0), (1.2, 1)):
        next(voice.parameters()).data *= gain
        if status:
            voice.info = replace(voice.info, pitch_range=PitchRange(80, 100, 140))
        menura.export(voice, tmp_path / "hero.safetensors", overwrite=True)
        command("export hero.safetensors shared.zip", status)


def test_a_table_names_the_recordings_that_it_does_not_list(command, tmp_path):
    for name in ("a", "b"):
        write(tmp_path / f"in/{name}.wav", vowel(0.5))
    (tmp_path / "in/notes.csv").write_text("file\na.wav\n")
    assert "notes.csv does not list b.wav" in command("convert V in/notes.csv out --dry-run")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has file names that are not Unicode.")
def test_an_export_to_a_name_that_is_not_unicode_is_refused(command):
    assert "not valid Unicode" in command(os.fsdecode(b"export V caf\xe9.zip"), 1)


def test_python_exports_by_the_same_rule(quick_voice_path, tmp_path):
    voice, target = menura.load_voice(quick_voice_path), tmp_path / "recordings.zip"
    target.write_bytes(b"mine")
    with pytest.raises(MenuraError, match="overwrite=True"):
        menura.export(voice, target)
    assert menura.export(voice, target, overwrite=True) == menura.export(voice, target) == [target]


def test_a_report_of_the_users_stays(command, tmp_path):
    write(tmp_path / "in/a.wav", vowel(0.5))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.csv").write_text("my notes")
    assert "report-2.csv" in command("convert V in out")
    assert (tmp_path / "out/report.csv").read_text() == "my notes"


@pytest.mark.parametrize("line", ["prepare cv/clips cv", "prepare elsewhere cv", "prepare cv/clips cv/clips"])
def test_a_dataset_is_not_made_among_recordings(command, tmp_path, line):
    copy_sample(tmp_path / "cv/clips", [1])
    copy_sample(tmp_path / "elsewhere", [2])
    before = snapshot(tmp_path)
    assert "folder" in command(line, 1)
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_datasets_and_results_within_the_recordings_are_passed_over(command, tmp_path):
    copy_sample(tmp_path / "long", [1, 2])
    command("prepare long long/ds")
    command("convert V long long/out")
    assert "Passed over what Menura itself made" in command("prepare long long/ds2")
    assert menura.Dataset.open(tmp_path / "long/ds2").version == menura.Dataset.open(tmp_path / "long/ds").version
    assert "2 converted, 0 unchanged, 0 failed" in command("convert V long long/out2")
    assert "2 converted" in command("convert V long/out again"), "Results that the user names are meant."


def test_two_preparations_of_one_dataset_do_not_interleave(command, tmp_path):
    copy_sample(tmp_path / "in", [1])
    with locked_by_another_process(tmp_path / "ds"):
        assert "nother" in command("prepare in ds", 1)
        assert not visible(tmp_path / "ds")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "killed_at"),
    [("convert V in out", "out/deep/a.wav"), ("convert V in/01.ogg b.wav", "b.wav"), ("prepare in ds", "ds/clips/a")],
)
def test_what_a_killed_job_left_half_written_is_cleared(command, tmp_path, line, killed_at):
    copy_sample(tmp_path / "in", [1])
    subprocess.run([sys.executable, "-c", HALF_WRITTEN, tmp_path / killed_at], cwd=ROOT / "tools")
    assert list(tmp_path.rglob("*.partial"))
    command(line)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_result_whose_line_now_fails_is_marked_until_it_is_current(command, tmp_path):
    source, note = write(tmp_path / "in/a.wav", vowel(0.5)), tmp_path / "out/a.wav.OUTDATED.txt"
    command("convert V in out")
    source.write_bytes(b"not audio")
    assert "from an earlier run" in command("convert V in out", 1)
    assert "out of date" in note.read_text() and "out of date" in (tmp_path / "out/report.csv").read_text("utf-8-sig")
    write(source, vowel(0.6))
    command("convert V in out")
    assert not note.exists()


def test_a_project_that_is_moved_whole_keeps_its_results(command, tmp_path):
    write(tmp_path / "old/a.wav", vowel(0.5))
    command("convert V old/a.wav old/b.wav")
    (tmp_path / "old").rename(tmp_path / "new")
    before = (tmp_path / "new/b.wav").read_bytes()
    command("convert V new/a.wav new/b.wav --shift 3")
    assert (tmp_path / "new/b.wav").read_bytes() != before
