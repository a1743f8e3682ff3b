"""Folders and tables of lines."""

import csv
import shutil

import numpy as np
import pytest

import menura
from menura import MenuraError
from menura.audio import read
from menura.audio.read import read_sound
from menura.cli import main
from menura.core.errors import Cancelled
from menura.core.tables import read_number, read_table
from menura.jobs.batch import batch_request, convert_batch
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from support.sounds import SAMPLE_SOURCE, decibels_apart, silence, vowel, write
from support.standins import RecordingHost, snapshot


@pytest.fixture(scope="module")
def voice(quick_voice_path):
    return menura.load_voice(quick_voice_path)


@pytest.fixture
def lines(tmp_path):
    speech = read_sound(SAMPLE_SOURCE)
    for name, start, stop in (
        ("a.wav", 0, 1.3),
        ("a.flac", 1, 1.9),
        ("deep/er/b.ogg", 2, 3.51),
        ("grunt.wav", 0.5, 0.6),
    ):
        write(
            tmp_path / "in" / name, speech.samples[:, int(start * speech.rate) : int(stop * speech.rate)], speech.rate
        )
    return tmp_path / "in"


@pytest.fixture
def job(host, voice, tmp_path):
    def start(location, host=host, settings=None, **chosen):
        request = batch_request(voice, location, {"precision": "fp32"} | (settings or {}) | chosen)
        found = convert_batch(host, request, tmp_path / "out")
        return {line.name: line for line in found.lines}

    return start


def converted(found):
    return sorted(name for name, line in found.items() if line.status == "converted")


def test_the_tree_is_mirrored_with_one_shift_and_no_line_hears_its_neighbours(job, lines, host, voice, tmp_path):
    found = job(lines)
    assert {line.output for line in found.values()} == {"a.wav", "a.flac.wav", "deep/er/b.wav", "grunt.wav"}
    (shift,) = {line.shift for line in found.values()}
    assert shift == pytest.approx(convert(host, voice, read_sound(SAMPLE_SOURCE), ConvertSettings()).shift, abs=1.5)
    assert shift > 5
    for line in found.values():
        host.cache.clear()
        settings = ConvertSettings(shift=shift, precision="fp32", output_rate="input")
        alone = convert(host, voice, read_sound(line.source), settings).sound
        assert decibels_apart(read_sound(tmp_path / "out" / line.output).samples, alone.samples) > 40


def test_each_line_is_decoded_once(job, lines, monkeypatch):
    decoded, read_blocks = [], read.read_blocks

    def counting(path, *others):
        decoded.append(path)
        return read_blocks(path, *others)

    monkeypatch.setattr(read, "read_blocks", counting)
    assert sorted(line.source for line in job(lines).values()) == sorted(decoded)


def test_each_folder_may_have_its_own_shift(job, tmp_path):
    for name, f0 in (("low/1.wav", 100), ("low/2.wav", 105), ("high/1.wav", 205)):
        write(tmp_path / "in" / name, vowel(0.5, f0=f0))
    (tmp_path / "in/low/1.lip").write_text("mouth shapes")
    found = job(tmp_path / "in", shift_per="folder")
    assert converted(found) == sorted(found) == ["high/1.wav", "low/1.wav", "low/2.wav"]
    assert (
        found["low/1.wav"].shift == found["low/2.wav"].shift == pytest.approx(found["high/1.wav"].shift + 12, abs=0.6)
    )


@pytest.mark.slow
def test_only_what_changed_is_converted_again(job, lines, models, tmp_path):
    with pytest.raises(Cancelled):
        job(lines, host=RecordingHost(models, cancel_at="2 of 4 files"))
    assert len(converted(job(lines))) == 2
    (lines / "a.wav").touch()
    assert converted(job(lines)) == []
    write(lines / "a.wav", vowel(1, f0=90))
    (tmp_path / "out/grunt.wav").unlink()
    assert converted(job(lines)) == ["a.wav", "grunt.wav"]
    assert len(converted(job(lines, settings={"retrieval": 0.1}))) == 4


def test_a_trial_on_one_line_does_not_fix_the_jobs_shift(job, tmp_path):
    write(tmp_path / "in/0.wav", vowel(0.3, f0=330))
    trial = job(tmp_path / "in", shift_per="folder")["0.wav"].shift
    for name in "123":
        write(tmp_path / f"in/{name}.wav", vowel(0.5, f0=110))
    assert job(tmp_path / "in", shift_per="folder")["0.wav"].shift == pytest.approx(trial + 19, abs=0.5)


def test_a_report_that_cannot_be_replaced_is_written_beside(job, lines, host, tmp_path):
    (tmp_path / "out/report.csv/held").mkdir(parents=True)
    assert len(converted(job(lines))) == 4
    assert host.said("The report is in report-2.csv") and (tmp_path / "out/report-2.csv").is_file()


def test_bad_files_are_listed_first_and_the_rest_go_on(lines, quick_voice_path, models, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    (lines / "=cmd.wav").write_bytes(b"not audio")
    write(lines / "z-silent.wav", silence(1))
    command = ["convert", str(quick_voice_path), str(lines), str(tmp_path / "out")]
    assert main([*command, "--dry-run"]) == 1
    assert capsys.readouterr().err.startswith("=cmd.wav: =cmd.wav is not audio") and not (tmp_path / "out").exists()
    assert main(command) == 1
    assert "1 of 6 files could not be converted" in capsys.readouterr().err
    with (tmp_path / "out/report.csv").open(encoding="utf-8-sig", newline="") as report:
        rows = list(csv.DictReader(report))
    assert (rows[0]["file"], rows[0]["status"], rows[0]["problems"][:2]) == ("'=cmd.wav", "failed", "'=")
    assert {row["file"] for row in rows[1:3]} == {"grunt.wav", "z-silent.wav"}
    assert len(list((tmp_path / "out").rglob("*.wav"))) == 5


@pytest.mark.slow
def test_a_table_gives_each_line_its_voice_and_shift(lines, quick_voice_path, run, models, tmp_path, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    shutil.copy(run(), lines / "other.safetensors")
    rows = [
        "Act 1;;",
        "File;VOICE;Shift",
        "deep\\er\\b.ogg;;-2,5",
        ";;",
        "a.wav;other;0",
        "a.wav;;0",
        "a.flac;nobody;",
        "a.flac;;up",
        "../in/grunt.wav;;1",
    ]
    (lines / "lines.csv").write_bytes("\r\n".join(rows).encode("utf-16"))
    before = snapshot(lines)
    assert (
        main(["convert", str(quick_voice_path), str(lines / "lines.csv"), str(tmp_path / "out"), "--format", "flac"])
        == 1
    )
    report = [row.cells for row in read_table((tmp_path / "out/report.csv").read_bytes(), "report", ["file"])]
    assert (
        "no voice file" in report[0]["problems"] and "Row 8 of lines.csv: 'up' is not a number" in report[1]["problems"]
    )
    assert {row["output"]: row["shift"] for row in report[2:]} == {
        "deep/er/b.flac": "-2.5",
        "a-3.flac": "0.0",
        "a.wav.flac": "0.0",
        "in/grunt.flac": "1.0",
    }
    assert not np.array_equal(*(read_sound(tmp_path / "out" / name).samples for name in ("a-3.flac", "a.wav.flac")))
    assert snapshot(lines) == before


def test_results_never_replace_recordings(host, voice, lines):
    (lines / "lines.csv").write_text("file\na.wav\n")
    for location in (lines, lines / "lines.csv"):
        with pytest.raises(MenuraError, match="replace"):
            convert_batch(host, batch_request(voice, location, {}), lines)


@pytest.mark.parametrize(
    "data",
    [
        b'file,shift\n"a, b.wav",-2.5\n',
        b'\xef\xbb\xbfsep=,\r\n FILE , Shift\r\n\r\n"a, b.wav", "-2,5"\r\n,\r\n',
        "Lines\t\nshift\tfile\n−2,5\ta, b.wav\n".encode("utf-16"),
        b"file;shift;\ra, b.wav;-2,50;\r",
    ],
)
def test_tables_read_as_spreadsheets_save_them(data):
    (row,) = read_table(data, "lines.csv", ["file"])
    assert (row.cells["file"], read_number(row.cells["shift"]), row.extra) == ("a, b.wav", -2.5, [])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a.wav,2\n", "no header row"),
        (b"file\n\xe9.wav\n", "not UTF-8"),
        (b"file,File\n", "two columns"),
        (b'file,voice\na,b\nc,"d\ne,f\n', "Row 3 of lines.csv has a stray quote"),
    ],
)
def test_a_bad_table_is_explained(data, words):
    with pytest.raises(MenuraError, match=words):
        read_table(data, "lines.csv", ["file"])
