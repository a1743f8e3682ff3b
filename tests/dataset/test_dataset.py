import json
import shutil

import numpy as np
import pytest
import torch

from menura import Dataset, MenuraError
from menura.audio.level import SPEECH_RMS, speech_rms
from menura.audio.read import read_blocks, read_sound
from menura.audio.sound import Sound
from menura.core.errors import Cancelled
from menura.dataset.feature_cache import FeatureCache
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.dataset.windows import ClipSequence
from menura.features.encoder_files import default_stream
from menura.features.streams import Inputs
from support.scenes import host_says, with_noise
from support.sounds import REAL_SPEECH, SAMPLE_RECORDINGS, copy_sample, rms, silence, vowel, write
from support.standins import TINY_ENCODER, RecordingHost, save_zip, snapshot


@pytest.fixture
def make(host, tmp_path):
    return lambda location, sounds=(), name="set", **chosen: prepare(
        host, location, sounds, tmp_path / name, PrepareSettings(**chosen)
    )


def files_of(dataset):
    return {file["path"]: file for file in json.loads((dataset.folder / "report.json").read_text())["files"]}


def features_of(host, dataset):
    return FeatureCache(host, dataset, Inputs((default_stream(host, TINY_ENCODER),), "fcpe"), 16_000)


@pytest.mark.slow
def test_a_tree_a_zip_and_audio_give_the_same_dataset(make, tmp_path):
    tree = tmp_path / "tree"
    copy_sample(tree, [1])
    copy_sample(tree / "day 2" / "später", [2, 3])
    members = {f"takes/{path.name}": path.read_bytes() for path in tree.rglob("*.ogg")}
    archive = save_zip(tmp_path / "takes.zip", members | {"__MACOSX/takes/._01.ogg": b"junk"})
    from_tree, from_zip = make(tree, name="a"), make(archive, name="b")
    from_memory = make(None, [read_sound(path) for path in tree.rglob("*.ogg")], name="c")
    assert sorted(files_of(from_tree)) == ["01.ogg", "day 2/später/02.ogg", "day 2/später/03.ogg"]
    assert len(files_of(from_zip)) == 3
    assert from_tree.version == from_zip.version
    assert from_memory.seconds(False) == pytest.approx(from_tree.seconds(False), abs=1)
    assert Dataset.open(tmp_path / "a") == from_tree


def test_clips_keep_their_rate_and_are_levelled_without_rumble(make, tmp_path):
    rumble = 0.05 * np.sin(2 * np.pi * 15 * np.arange(3 * 44_100) / 44_100) + 0.1
    write(tmp_path / "in/quiet.wav", vowel(3, 44_100, level=0.005) + rumble, 44_100, subtype="FLOAT")
    write(tmp_path / "in/loud.wav", vowel(4, 16_000, level=0.5), subtype="FLOAT")
    dataset = make(tmp_path / "in")
    assert {recording.rate for recording in dataset.recordings} == {16_000, 44_100}
    for clip in dataset.clips(held_out=False):
        samples = dataset.read(clip, 16_000)[4000:-4000]
        assert speech_rms(samples, 16_000) == pytest.approx(SPEECH_RMS, rel=0.15)
        assert rms(samples.reshape(-1, 160).mean(1)) < 0.15 * SPEECH_RMS


@pytest.mark.slow
@pytest.mark.usefixtures("without_speaker_model")
def test_many_recordings_are_held_out_whole(make):
    dataset = make(SAMPLE_RECORDINGS)
    assert all(len({clip.held_out for clip in recording.clips}) == 1 for recording in dataset.recordings)
    assert 0.05 <= dataset.seconds(True) / (dataset.seconds(True) + dataset.seconds(False)) <= 0.1
    assert dataset.recordings[0].text.startswith("The lyrebird")


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [1.5, 20, 150])
@pytest.mark.usefixtures("without_speaker_model")
def test_one_file_is_split_by_time_with_no_overlap(seconds, make, tmp_path):
    speech = np.concatenate([read_sound(path).mono() for path in sorted(SAMPLE_RECORDINGS.glob("*.ogg"))])
    take = np.concatenate([speech[: int(seconds * 22_050)], silence(seconds / 2, 22_050)])
    dataset = make(write(tmp_path / "long.flac", take, 22_050))
    training, held_out = dataset.clips(False), dataset.clips(True)
    assert max(clip.start + clip.frames / 100 for clip in training) <= min(clip.start for clip in held_out) + 0.011
    assert dataset.seconds(True) < dataset.seconds(False)
    assert dataset.seconds(True) + dataset.seconds(False) > 0.85 * seconds


@pytest.mark.slow
@pytest.mark.parametrize("numbers", [(1, 2, 3, 4), (5, 6, 7, 8), (9,)])
def test_a_small_dataset_holds_out_speech_and_not_the_rooms_noise(numbers, make, tmp_path):
    for number in numbers:
        take = np.concatenate([host_says(number), silence(1)])
        write(tmp_path / f"in/{number}.wav", with_noise(take, -24))
    dataset = make(tmp_path / "in")
    training, held_out = (np.concatenate([dataset.read(c, 16_000) for c in dataset.clips(h)]) for h in (False, True))
    assert rms(held_out) > 0.5 * rms(training)
    assert 1.5 < dataset.seconds(True) < dataset.seconds(False)


def test_a_file_that_is_left_out_leaves_no_sound_or_words_but_one_that_is_gone_stays(make, tmp_path):
    folder = copy_sample(tmp_path / "in", [1, 2, 3])
    (folder / "02.txt").write_text("A secret.")
    first = make(folder)
    kept, left_out, gone = ({clip.id for clip in recording.clips} for recording in first.recordings)
    (folder / "03.ogg").unlink()
    second = make(folder, exclude="02.ogg")
    stored = {path.stem for path in second.folder.rglob("*")}
    assert kept | gone <= stored and not left_out & stored
    assert not any(b"secret" in path.read_bytes() for path in second.folder.rglob("*.json"))
    assert second.at_version(first.version).version == first.version and not second.is_unrelated_to(first.version)
    with pytest.raises(MenuraError, match="left out since, choose them again"):
        first.check(first.recordings[1].clips[0])


def test_every_file_is_used_or_reported_and_clutter_is_passed_over(make, host, tmp_path):
    folder = copy_sample(tmp_path / "in", [1, 2])
    shutil.copy(folder / "01.ogg", folder / "again.ogg")
    write(folder / "silent.wav", silence(2))
    write(folder / "blip.wav", vowel(0.01))
    for name in ("notes.txt", "broken.zip", "transcripts.csv", ".DS_Store", "._01.ogg", "Thumbs.db"):
        (folder / name).write_bytes(b"nothing of use")
    files = files_of(make(folder))
    assert {path for path, file in files.items() if file["used"] and not file["problems"]} == {"01.ogg", "02.ogg"}
    reasons = {path: " ".join(file["problems"]) for path, file in files.items() if not file["used"]}
    expected = {
        "again.ogg": "a copy of 01.ogg",
        "silent.wav": "is silent",
        "blip.wav": "shorter than",
        "notes.txt": "belongs to no recording",
        "broken.zip": "not a whole zip",
        "transcripts.csv": "no header row",
    }
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[path] for path, words in expected.items())
    assert host.said("Left out: again.ogg")


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        'file,text\n01.ogg,"Grüß dich, du"\n'.encode(),
        "My lines\r\n\r\nText;File\r\nGrüß dich, du;.\\01.ogg\r\n\r\n".encode("utf-8-sig"),
        "FILE\tTEXT\n01.ogg\tGrüß dich, du\n".encode("utf-16"),
    ],
)
def test_transcripts_as_spreadsheets_save_them(table, make, tmp_path):
    (copy_sample(tmp_path / "in/sub", [1]) / "transcripts.csv").write_bytes(table)
    assert make(tmp_path / "in").recordings[0].text == "Grüß dich, du"


@pytest.mark.slow
def test_adding_one_file_costs_one_file_and_leaves_the_old_version_whole(make, host, tmp_path, monkeypatch):
    folder = copy_sample(tmp_path / "in", range(1, 13))
    first = make(folder, held_out=0.1)
    features_of(host, first).compute(first.clips(False) + first.clips(True))
    before = snapshot(first.folder / "clips") | snapshot(first.folder / "features")

    decoded = []
    monkeypatch.setattr(
        "menura.dataset.sources.read_blocks", lambda path, _: decoded.append(path.name) or read_blocks(path)
    )
    (folder / "01.ogg").rename(folder / "renamed.ogg")
    assert make(folder, held_out=0.1).version == first.version
    copy_sample(folder, [13])
    second = make(folder, held_out=0.1)
    host.reports.clear()
    features_of(host, second).compute(second.clips(False) + second.clips(True))

    new_clips = len(next(recording for recording in second.recordings if recording.path == "13.ogg").clips)
    assert set(decoded) == {"13.ogg"}
    assert len(host.reports) == 2 * new_clips
    assert second.version != first.version
    assert before.items() <= snapshot(first.folder).items()


@pytest.mark.slow
def test_a_cancelled_preparation_goes_on_later(make, models, tmp_path):
    folder = copy_sample(tmp_path / "in", [1, 2, 3])
    with pytest.raises(Cancelled):
        prepare(RecordingHost(models, cancel_at="2 of 3"), folder, (), tmp_path / "set", PrepareSettings())
    assert len(make(folder).recordings) == 3


def test_one_long_file_shows_progress_and_can_be_cancelled_while_it_is_read(models, tmp_path):
    path = write(tmp_path / "long.flac", np.tile(vowel(10), 60))
    with pytest.raises(Cancelled):
        prepare(RecordingHost(models, cancel_at="left"), path, (), tmp_path / "set", PrepareSettings())
    assert not (tmp_path / "set").exists()


def test_windows_cross_clips_and_wrap_with_all_streams_in_step(host, dataset):
    features = features_of(host, dataset)
    clips = dataset.clips(False)[:2]
    features.compute(clips)
    sequence = ClipSequence(clips, features.load)
    last, first = features.load(clips[1]), features.load(clips[0])
    windows = sequence.windows([sequence.frames - 10, 0], 30)
    assert torch.equal(windows.content[0], torch.cat([last.content[-5:], first.content[:10]]))
    assert torch.equal(windows.energy[0], torch.cat([last.energy[-10:], first.energy[:20]]))
    assert torch.equal(windows.audio[0], torch.cat([last.audio[-10:], first.audio[:20]]).flatten())
    assert torch.equal(windows.f0[1], first.f0[:30])
    assert sequence.windows([0], 3 * sequence.frames).f0.shape == (1, 3 * sequence.frames)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "There are no files in .* Put the recordings"),
        ({"a.wav": b"text"}, "a.wav is not audio .* Export it again"),
    ],
)
def test_unusable_recordings_give_one_message_and_touch_nothing(files, words, make, tmp_path):
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    with pytest.raises(MenuraError, match=words):
        make(tmp_path / "in", name="new")
    assert not (tmp_path / "new").exists()
    good = make(copy_sample(tmp_path / "good", [1]))
    before = snapshot(good.folder)
    with pytest.raises(MenuraError, match=words):
        make(tmp_path / "in")
    assert snapshot(good.folder) == before


def test_beyond_the_memory_limit_windows_come_from_disk_and_are_the_same(host, dataset, monkeypatch):
    clips, held, read = dataset.clips(False), features_of(host, dataset), features_of(host, dataset)
    held.compute(clips)
    starts = list(range(0, sum(clip.frames for clip in clips), 170))
    wanted = ClipSequence(clips, held.load).windows(starts, 100)
    in_memory = [held.load(clip) for clip in clips]
    assert held.bytes_held == sum(stream.nbytes for clip in in_memory for stream in vars(clip).values())
    monkeypatch.setattr("menura.dataset.feature_cache.MEMORY_BYTES", held.bytes_held // 3)
    found = ClipSequence(clips, read.load).windows(starts, 100)
    assert 0 < read.bytes_held <= held.bytes_held // 3
    assert all(map(torch.equal, vars(found).values(), vars(wanted).values()))


def test_too_little_sound_is_refused(make):
    with pytest.raises(MenuraError, match=r"only 0\.5 s of sound"):
        make(None, [Sound(vowel(0.5)[None], 16_000)])


def test_a_folder_of_other_files_is_never_written_into(make, tmp_path):
    copy_sample(tmp_path / "set", [1])
    with pytest.raises(MenuraError, match="is not a dataset"):
        make(SAMPLE_RECORDINGS)


def test_a_dataset_among_its_recordings_does_not_feed_on_itself(make, tmp_path):
    copy_sample(tmp_path, [1])
    assert make(tmp_path).version == make(tmp_path).version


@pytest.mark.skipif(not REAL_SPEECH.is_dir(), reason="needs the real recordings in ../shared/audio")
@pytest.mark.slow
def test_real_speech_is_nearly_all_kept(make):
    dataset = make(REAL_SPEECH, person="all")
    recorded = sum(sound.length / sound.rate for sound in map(read_sound, REAL_SPEECH.iterdir()))
    assert all(file["used"] for file in files_of(dataset).values())
    assert 0.9 * recorded < dataset.seconds(False) + dataset.seconds(True) <= recorded
