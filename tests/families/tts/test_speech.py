"""Text to speech: transcripts, phones, alignment, losses and speaking."""

import json
from itertools import accumulate

import numpy as np
import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.cli import main
from menura.dataset.alignment import align
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.families.tts.recipe import duration_loss, masked_l1, ssim_loss
from menura.features.phone_times import best_path
from menura.features.phones import PAUSES, PHONES, phones_of, phrases_of
from menura.training.settings import Request
from menura.training.train import train
from support.reference import FOLDER, vectors
from support.runs import metrics
from support.sounds import copy_sample, rms, write_sidecars
from support.standins import RecordingHost


@pytest.fixture(scope="module")
def model_path(tmp_path_factory, models, spoken_dataset, vocoder_path):
    chosen = Request.of({"recipe": "tts", "vocoder": str(vocoder_path), "steps": 60, "batch_size": 2})
    return train(RecordingHost(models), spoken_dataset, tmp_path_factory.mktemp("runs") / "speech", chosen)


def test_the_losses_match_the_reference():
    expected, given = json.loads((FOLDER / "recipes.json").read_text())["speedyspeech"], vectors("speedyspeech")
    mels = [torch.as_tensor(given[name]) for name in sorted(given)]
    frames, phones = (
        torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        for counts in (expected["num_frames"], expected["num_phones"])
    )
    durations = [torch.tensor(expected[name]) for name in ("durations", "predicted_log_durations")]
    found = [masked_l1(*mels, frames), ssim_loss(*mels, frames), duration_loss(*durations, phones)]
    assert list(map(float, found)) == pytest.approx(
        [expected[name] for name in ("l1", "ssim_loss", "duration")], rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", b'01|Room 4, "he said|Room four, "he said\n'),
        ("wavs/01.TXT", 'Room four,\r\n"he said\r\n'.encode("utf-16")),
        ("transcripts.csv", b'My lines\r\nFile;Text\r\nwavs\\01;"Room four, ""he said"\r\n'),
    ],
)
def test_transcripts_are_found(name, content, host, tmp_path):
    copy_sample(tmp_path / "in/wavs", [1, 2])
    (tmp_path / "in" / name).write_bytes(content)
    dataset = prepare(host, tmp_path / "in", (), tmp_path / "out", PrepareSettings())
    assert [recording.text for recording in dataset.recordings] == ['Room four, "he said', None]


def test_numbers_and_punctuation_become_phones_and_pauses(espeak):
    phrases = phrases_of('Dr. Who paid $3.50, or 1,200 yen... "Really?" Yes!\nCafé')
    assert phrases == [
        ("Dr. Who paid $3.50", ","),
        ("or 1,200 yen", "."),
        ('"Really', "?"),
        ('" Yes', "!"),
        ("Café", "."),
    ]
    digits, words, odd = phones_of(["42", "forty two", "loch naïve button Llanelli"])
    assert [phone.name for phone in digits] == [phone.name for phone in words]
    assert {phone.name for phone in odd} <= set(PHONES)
    assert sum(phone.starts_word for phone in odd) == 4
    with pytest.raises(MenuraError, match="Cyrillic letters"):
        phrases_of("Say привет")


def test_the_best_path_keeps_its_order_and_skips_only_what_it_may():
    scores = np.log(np.eye(4)[[0, 0, 3, 3, 0]] + 0.01)
    assert best_path(scores, np.array([False, True, False, False])).tolist() in ([0, 2, 3, 3, 3], [0, 0, 2, 3, 3])
    assert best_path(scores[:3], np.zeros(4, bool)) is None


@pytest.mark.slow
def test_durations_fill_each_clip_and_put_the_sounds_in_their_place(host, spoken_dataset):
    said, clips = align(host, spoken_dataset), spoken_dataset.clips(False) + spoken_dataset.clips(True)
    assert not host.notices
    heard = {"s": [], "æ": [], ".": []}
    for clip in clips:
        utterance, audio = said[clip.id], spoken_dataset.read(clip, 16_000)
        assert sum(utterance.durations) == clip.frames and not utterance.model_labelled
        for phone, frames, end in zip(
            utterance.phones, utterance.durations, accumulate(utterance.durations), strict=True
        ):
            heard.get(phone.name, []).append(audio[160 * (end - frames) : 160 * end])
    hiss, vowel, pause = (np.concatenate(parts) for parts in heard.values())
    assert rms(np.diff(hiss)) / rms(hiss) > 1.7 * rms(np.diff(vowel)) / rms(vowel)
    assert rms(pause) < 0.15 * rms(vowel)


@pytest.mark.slow
def test_a_wrong_transcript_is_reported_and_a_missing_one_is_model_labelled(host, aligner, judges, tmp_path):
    write_sidecars(recordings := copy_sample(tmp_path / "in", [1, 2, 3]))
    (recordings / "01.txt").write_text("Nobody here mentions purple kangaroos jumping over seven fences.")
    wanted = (recordings / "02.txt").read_text()
    (recordings / "02.txt").unlink()
    said = align(host, prepare(host, recordings, (), tmp_path / "out", PrepareSettings())).values()
    assert {(item.file, item.model_labelled) for item in said} == {("02.ogg", True), ("03.ogg", False)}
    assert any(wanted[:12] in item.text for item in said)
    assert host.said("align badly and are left out, such as 01.ogg") and host.said("model-labelled")


@pytest.mark.slow
def test_each_loss_is_reported_and_falls(model_path):
    first, *_, last = metrics(model_path)
    assert {
        f"{kind}/{name}" for kind in ("loss", "val") for name in ("mel", "ssim", "duration", "pitch")
    } <= last.keys()
    assert last["val/loss"] < 0.7 * first["val/loss"]


@pytest.mark.slow
def test_it_speaks_any_length_at_any_speed(model_path):
    model, text = menura.load_model(model_path), "The river was cold, and 12 boats came home."
    (usual, rate), (fast, _) = menura.speak(model, text), menura.speak(model, text, speed=2)
    assert rate == 16_000 and 1.5 < len(usual) / rate < 6 and rms(usual) > 0.005
    assert len(fast) == pytest.approx(len(usual) / 2, abs=320)
    endless, _ = menura.speak(model, "over the hill " * 40, speed=4)
    assert len(endless) > 9 * len(menura.speak(model, "over the hill " * 4, speed=4)[0]) * 0.7
    for text, chosen, words in (("?! …", {}, "nothing to say"), ("Hallo", {"language": "de"}, "language 'de'")):
        with pytest.raises(MenuraError, match=words):
            menura.speak(model, text, **chosen)
    assert not set(PAUSES) - set(model.network.config.phones)


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
def test_the_command_speaks_with_a_vocoder_that_was_tuned_on_the_model(
    model_path, run, spoken_dataset, vocoder_path, tmp_path
):
    tuned = run(
        dataset=spoken_dataset, recipe="vocoder", encoder="auto", base=str(vocoder_path), mels_from=str(model_path)
    )
    for name, flags in (("own.wav", []), ("tuned.wav", ["--vocoder", str(tuned)])):
        assert main(["speak", str(model_path), "Good morning.", str(tmp_path / name), *flags]) == 0
    own, other = (read_sound(tmp_path / name).samples for name in ("own.wav", "tuned.wav"))
    assert own.shape == other.shape and not np.array_equal(own, other)
