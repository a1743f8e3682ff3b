"""The published denoiser. Its weights cannot be part of the tests, so these halve the sound whatever it is."""

import os
import shutil

import numpy as np
import pytest
import soxr
import torch
from scipy import signal

import menura
from menura import MenuraError
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream
from menura.audio.write import WAV
from menura.core.files import read_json
from menura.core.progress import ignore_progress
from menura.core.weights import forked_rng, stored_form
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.jobs.batch import batch_request, convert_batch
from menura.jobs.clean import CleanSettings, clean
from menura.jobs.convert import convert_request
from menura.nn.ul_unas import UlUnas
from menura.pipeline.convert import convert_scene
from menura.pipeline.report import report_of
from menura.pipeline.scene import Scene
from menura.pipeline.scratch import IN_MEMORY, Scratch
from menura.scene import frames
from menura.scene.cleaning import GENTLE, Cleaner
from menura.scene.denoiser import DENOISER_FILE, NAMES, Denoiser
from menura.scene.timeline import MONO
from support.gpu import GPU, stand_in_gpu
from support.scenes import RATE, host_says, with_echo, with_noise
from support.sounds import decibels_apart, rms, write
from support.standins import RecordingHost, save


@pytest.fixture
def own_host(tmp_path):
    return RecordingHost(tmp_path / "models")


def place(host, **changed):
    with forked_rng():
        network = UlUnas().requires_grad_(False)
    network.up[-1]["full"].norm.weight.zero_()
    network.unpool.weight.fill_(1 / 64)
    path = host.model_folder(DENOISER_FILE.kind) / DENOISER_FILE.name
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, {"epoch": 1, "model": stored_form(network, NAMES) | changed})


def cleaned(host, audio, rate=RATE):
    return clean(host, Sound(np.atleast_2d(audio).astype(np.float32), rate), CleanSettings()).samples


def test_its_tensors_are_named_and_shaped_as_in_the_published_file():
    shapes = {name: list(tensor.shape) for name, tensor in stored_form(UlUnas(), NAMES).items()}
    assert len(shapes) == 431
    published = {
        "encoder.en_convs.0.ops.1.weight": [12, 1, 3, 3],
        "encoder.en_convs.1.pconv1.2.affine_weight": [24, 65],
        "encoder.en_convs.2.dconv.4.fa.gru.weight_hh_l0_reverse": [12, 4],
        "dpgrnn.1.inter_rnn.rnn2.weight_ih_l0": [24, 8],
        "decoder.de_convs.3.pconv2.2.ta_fc.weight": [12, 24],
        "decoder.de_convs.4.ops.1.weight": [12, 1, 3, 3],
    }
    assert {name: shapes[name] for name in published} == published


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_its_mask_is_applied_to_every_channel_and_the_whole_band(rate, own_host):
    place(own_host)
    dry = host_says(1, rate)
    noisy = (dry + np.random.default_rng(0).normal(0, dry.std() / 2, len(dry))) * np.array([[1], [0.3]])
    assert decibels_apart(cleaned(own_host, noisy, rate), noisy / 2) > 35
    assert not own_host.said("Without the denoiser")


def mutes_if_a_band_is_empty(network, magnitudes):
    """The published weights' quirk."""
    bands = (magnitudes[:, 1:] + 1e-9).log10().mean(0).view(-1, 4).mean(1)
    return torch.full_like(magnitudes, 0.0 if bands.min() < bands.median() - 2 else 0.8)


@pytest.mark.parametrize(("band", "rate"), [(8_000, 8_000), (11_025, 11_025), (8_000, 48_000), ((300, 3_400), RATE)])
def test_speech_with_an_empty_band_is_cleaned_like_any_other(band, rate, own_host, monkeypatch):
    place(own_host)
    monkeypatch.setattr(UlUnas, "forward", mutes_if_a_band_is_empty)
    noisy = with_noise(host_says(1))
    if isinstance(band, tuple):
        call = signal.sosfiltfilt(signal.butter(6, band, "band", fs=RATE, output="sos"), noisy)
    else:
        call = soxr.resample(soxr.resample(noisy, RATE, band), band, rate)
    assert rms(cleaned(own_host, call, rate)) / rms(call) == pytest.approx(0.8, abs=0.02)


def test_cleaning_that_would_take_the_voice_is_not_kept(own_host, quick_voice_path, tmp_path, monkeypatch):
    place(own_host)
    monkeypatch.setattr(UlUnas, "forward", lambda network, magnitudes: torch.zeros_like(magnitudes))
    sound = Sound(with_noise(host_says(1))[None], RATE)
    assert np.array_equal(cleaned(own_host, sound.samples), sound.samples)
    assert own_host.said("would have taken the voice away too") and not own_host.said("is turned down")

    cast = convert_request(own_host, menura.load_voice(quick_voice_path), {}).cast
    scene = Scene(cast, SoundStream.of(sound), IN_MEMORY, "It")
    assert rms(scene.parts[0].source[:]) == pytest.approx(rms(sound.samples), rel=0.05)
    (doubt,) = report_of(scene, [np.ones(len(sound.samples[0]))]).doubtful
    assert "would have taken the voice away too" in doubt

    # The second time it comes from the cache.
    for _ in range(2):
        prepare(own_host, None, [sound], tmp_path / "set", PrepareSettings(person="all"))
        report = read_json(tmp_path / "set/report.json")
        assert report["cleaned_seconds"] == 0 and "not cleaned" in report["files"][0]["faults"]


@pytest.mark.slow
def test_a_job_that_goes_on_once_the_denoiser_has_come_is_cleaned_throughout(
    own_host, models, quick_voice_path, tmp_path
):
    def converted(host):
        cast = convert_request(host, menura.load_voice(quick_voice_path), {"follow_loudness": 0}).cast
        return convert_scene(Scene(cast, stream, Scratch(tmp_path / "job", tmp_path), "It"), WAV).sound.samples

    shutil.copytree(models / "encoders", tmp_path / "models/encoders", copy_function=os.link)
    stream = SoundStream.of(Sound(with_noise(host_says(1))[None], RATE))
    converted(own_host)
    place(own_host)
    resumed = converted(RecordingHost(tmp_path / "models"))
    shutil.rmtree(tmp_path / "job")
    assert decibels_apart(resumed, converted(RecordingHost(tmp_path / "models"))) > 60


def test_only_the_passage_that_would_be_lost_keeps_its_noise(own_host, monkeypatch):
    def mutes_the_third_and_fourth_second(network, magnitudes):
        seconds = torch.arange(len(magnitudes))[:, None] * 256 / RATE
        return torch.where((seconds > 2) & (seconds < 4), 0.0, 0.8).expand_as(magnitudes)

    place(own_host)
    monkeypatch.setattr(UlUnas, "forward", mutes_the_third_and_fourth_second)
    noisy = with_noise(host_says(1))
    (result,) = cleaned(own_host, noisy)
    assert np.array_equal(result[2 * RATE : 4 * RATE], noisy[2 * RATE : 4 * RATE])
    assert decibels_apart(result[:RATE], 0.8 * noisy[:RATE]) > 30


def test_echo_is_left_to_the_scene_network(own_host):
    without = cleaned(own_host, with_echo(host_says(1)))
    place(own_host)
    assert decibels_apart(cleaned(own_host, with_echo(host_says(1))), without) > 20


def test_on_a_gpu_more_tiles_make_no_more_crossings_and_sound_as_on_the_cpu(own_host, monkeypatch):
    def through_the_cleaner(host, seconds):
        cleaner = Cleaner(host, np.ones(seconds * frames.SCORE_RATE, bool), Denoiser(host), GENTLE)
        return np.concatenate(list(cleaner.blocks([audio[: seconds * RATE]], MONO, RATE, ignore_progress)), 1)

    place(own_host)
    monkeypatch.setattr(frames, "TILE_SECONDS", 2)
    monkeypatch.setattr(frames, "CONTEXT_SECONDS", 1)
    audio = np.concatenate([with_echo(host_says(1))[: 3 * RATE], with_noise(host_says(2))[: 3 * RATE]])
    wanted, host = through_the_cleaner(own_host, 6), RecordingHost(own_host.model_folder("separators").parent)
    host.device = GPU
    with stand_in_gpu() as gpu:
        through_the_cleaner(host, 1)
        gpu.reset()
        assert decibels_apart(through_the_cleaner(host, 6), wanted) > 80
        assert (gpu.uploads.total(), gpu.read_backs.total()) == (4, 4)


def test_a_missing_one_is_told_once_and_prepare_cleans_again_when_it_has_come(own_host, tmp_path):
    for number in (1, 2):
        write(tmp_path / f"in/{number}.wav", with_noise(host_says(number)))

    def version():
        return prepare(own_host, tmp_path / "in", (), tmp_path / "set", PrepareSettings(person="all")).version

    without = version()
    (notice,) = (text for text in own_host.notices if "Without the denoiser" in text)
    assert DENOISER_FILE.url in notice
    place(own_host)
    assert version() != without


def test_convert_turns_noise_down_with_it_and_otherwise_says_once_that_the_noise_stays(own_host, quick_voice_path):
    voice, dry, noisy = menura.load_voice(quick_voice_path), host_says(1), with_noise(host_says(1))

    def heard(*sources, **chosen):
        cast = convert_request(own_host, voice, chosen).cast
        scenes = [Scene(cast, SoundStream.of(Sound(one[None], RATE)), IN_MEMORY, "It") for one in sources]
        return scenes[0].parts[0].source.read(0, len(dry))

    untouched = heard(noisy, clean=False)
    assert np.array_equal(heard(dry), heard(dry, clean=False)) and not own_host.notices
    assert np.array_equal(heard(noisy, noisy), untouched)
    assert sum("noise stays in the source" in text for text in own_host.notices) == 1
    place(own_host)
    assert decibels_apart(heard(noisy), untouched / 2) > 20


def test_convert_turns_the_noise_down_around_a_breath_but_not_the_breath(own_host, quick_voice_path):
    place(own_host)
    random, speech = np.random.default_rng(0), host_says(1)
    pause = np.concatenate([np.zeros(RATE), random.normal(0, speech.std() * 0.6, RATE // 2), np.zeros(RATE // 2)])
    source = np.concatenate([speech, pause]) + random.normal(0, speech.std() / 4, len(speech) + len(pause))
    stream, voice = SoundStream.of(Sound(source[None].astype(np.float32), RATE)), menura.load_voice(quick_voice_path)
    cleaned, untouched = (
        Scene(convert_request(own_host, voice, {"clean": clean}).cast, stream, IN_MEMORY, "It")
        .parts[0]
        .source.read(len(speech), len(source))
        for clean in (True, False)
    )
    noise, breath = slice(RATE // 2, RATE * 9 // 10), slice(RATE * 11 // 10, RATE * 14 // 10)
    assert cleaned[noise].std() / untouched[noise].std() == pytest.approx(0.5, abs=0.05)
    assert cleaned[breath].std() / untouched[breath].std() == pytest.approx(1, abs=0.05)


def test_a_batch_says_once_that_it_is_missing(host, quick_voice_path, tmp_path):
    write(tmp_path / "in/noisy.wav", with_noise(host_says(1)[: 2 * RATE]))
    shutil.copy(tmp_path / "in/noisy.wav", tmp_path / "in/other.wav")
    (table := tmp_path / "in/lines.csv").write_text("file,shift\nnoisy.wav,1\nother.wav,2\n")
    convert_batch(host, batch_request(menura.load_voice(quick_voice_path), table, {}), tmp_path / "out")
    assert sum("Without the denoiser" in notice for notice in host.notices) == 1


def test_another_file_is_refused(own_host):
    place(own_host, **{"erb.erb_fc.weight": torch.zeros(3)})
    with pytest.raises(MenuraError, match=r"is not UL-UNAS.*Delete it"):
        cleaned(own_host, with_noise(host_says(1)))
