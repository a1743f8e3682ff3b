"""Any length: tiles, silence, streams, and going on after an interruption."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import menura
from menura import MenuraError
from menura.audio.filters import high_pass, resample
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream, regrouped, resampled
from menura.audio.write import write_sound
from menura.core.errors import Cancelled
from menura.core.results import LEDGER_NAME
from menura.core.tiling import tiles
from menura.features.content import ContentEncoder
from menura.features.pitch import PitchTracker
from menura.features.pitch_track import PitchTrack
from menura.jobs.convert import convert_file, convert_request
from menura.pipeline.convert import convert
from menura.pipeline.scratch import IN_MEMORY
from menura.pipeline.settings import ConvertSettings
from menura.pipeline.source import Source
from support.sounds import SAMPLE_SOURCE, decibels_apart, rms, silence, vowel, write
from support.standins import RecordingHost, save, tiny_rvc_voice


@pytest.fixture
def voice(quick_voice_path):
    return menura.load_voice(quick_voice_path)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr("menura.pipeline.analysis.TILE_FRAMES", 300)
    monkeypatch.setattr("menura.pipeline.synthesis._TILE_FRAMES", 200)
    monkeypatch.setattr("menura.pipeline.source._TILE", 40_000)
    monkeypatch.setattr("menura.jobs.convert._LONGEST_IN_MEMORY_SECONDS", 5)


@pytest.fixture
def seconds_heard(monkeypatch):
    heard = Counter()
    for kind in (ContentEncoder, PitchTracker):

        def counted(extractor, clips, extract=kind.extract):
            found = extract(extractor, clips)
            heard[type(extractor).__name__] += sum(map(len, clips)) / 16_000
            return found

        monkeypatch.setattr(kind, "extract", counted)
    return heard


@given(start=st.integers(0, 50), rows=st.integers(1, 3000), size=st.integers(20, 500), context=st.integers(0, 60))
def test_tiles_have_one_shape_their_context_and_no_gap(start, rows, size, context):
    span = range(2 * start, 2 * (start + rows))
    laid = tiles(span, 2 * size, 2 * context)
    assert [frame for tile in laid for frame in range(tile.keep_start, tile.keep_stop)] == list(span)
    assert len({tile.stop - tile.start for tile in laid}) == 1
    for tile in laid:
        assert span.start <= tile.start <= max(tile.keep_start - 2 * context, span.start)
        assert span.stop >= tile.stop >= min(tile.keep_stop + 2 * context, span.stop)
        assert tile.start % 2 == tile.keep_start % 2 == 0


@given(size=st.integers(100, 9000), rate=st.sampled_from([8_000, 16_000, 44_100]))
def test_resampling_in_blocks_equals_resampling_whole(size, rate):
    wanted = resample(vowel(0.5), 16_000, rate)
    found = np.concatenate(list(resampled(regrouped([vowel(0.5)], size), 16_000, rate, len(wanted))))
    assert np.allclose(found, wanted, atol=1e-5)


def test_any_stretch_of_the_source_is_that_of_the_whole(small_tiles):
    speech = resample(read_sound(SAMPLE_SOURCE).mono(), 22_050, 16_000) / 2
    whole = np.pad(high_pass(speech - speech.mean(), 16_000), 9000, mode="reflect")
    source = Source(None, SoundStream.of(Sound(np.stack([1.2 * speech, -0.8 * speech]) + 0.1, 16_000)), IN_MEMORY, "")
    assert np.allclose(np.concatenate(list(source.blocks(9000))), whole, atol=1e-5)


def test_digital_silence_is_not_computed_and_nothing_slips(host, voice, seconds_heard):
    source = np.concatenate([vowel(1), silence(100), vowel(1), silence(0.5)])
    result = convert(host, voice, Sound(source[None], 16_000), ConvertSettings(output_rate="input")).sound.samples[0]
    assert 2 < seconds_heard["ContentEncoder"] == seconds_heard["PitchTracker"] < 6
    assert not result[3 * 16_000 : 99 * 16_000].any()
    late = np.abs(result[99 * 16_000 :])
    assert np.flatnonzero(late > 0.3 * late.max())[0] / 16_000 == pytest.approx(2, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quick", "rvc"])
def test_a_held_vowel_does_not_dip_at_the_joins(kind, host, voice, small_tiles, tmp_path, monkeypatch):
    # The breath's own chance would hide a dip.
    monkeypatch.setattr("menura.pipeline.stages.gaussian_noise", lambda generator: torch.zeros_like)
    if kind == "rvc":
        voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()), encoder="tiny-768")
    chosen = ConvertSettings(auto_shift="off", pitch="fcpe", follow_loudness=0, output_rate="input")
    result = convert(host, voice, Sound(vowel(9, 22_000)[None], 22_000), chosen).sound.samples[0]
    assert any(text.startswith("Synthesizing: 5 of") for text in host.reports)
    # Four periods at a time, which is about the length of a join.
    levels = np.lib.stride_tricks.sliding_window_view(result[11_000:-11_000], 400)[::50].std(1)
    assert 20 * np.log10(levels.min() / np.median(levels)) > -1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quick", "rvc", "flow"])
def test_tiles_taken_together_as_on_a_gpu_sound_the_same(
    kind, host, voice, small_tiles, tmp_path, monkeypatch, request
):
    if kind == "rvc":
        voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()), encoder="tiny-768")
    elif kind == "flow":
        voice = menura.load_voice(request.getfixturevalue("stored_flow_path"))
    chosen, speech = ConvertSettings(pitch="fcpe", flow_steps=2), read_sound(SAMPLE_SOURCE)
    singly = convert(host, voice, speech, chosen).sound.samples
    monkeypatch.setattr("menura.runtime.shapes.tiles_at_once", lambda device, size: 3)
    monkeypatch.setattr("menura.pipeline.analysis.block_frames", lambda device: 600)
    host.cache.clear()
    assert decibels_apart(convert(host, voice, speech, chosen).sound.samples, singly) > 60
    alone, together = (int(text.split()[3]) for text in host.reports if text.startswith("Synthesizing: 1 of"))
    assert alone / 3 <= together <= alone / 2


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
def test_another_shift_or_voice_repeats_no_analysis(host, voice, run, seconds_heard):
    other, speech = menura.load_voice(run(recipe="vits-svc", pitch="auto", steps=1)), read_sound(SAMPLE_SOURCE)
    first = convert(host, voice, speech, ConvertSettings())
    heard = seconds_heard.copy()
    shifted = convert(host, voice, speech, ConvertSettings(shift=2))
    convert(host, other, speech, ConvertSettings())
    assert np.array_equal(convert(host, voice, speech, ConvertSettings()).sound.samples, first.sound.samples)
    assert seconds_heard == heard
    assert rms(shifted.sound.samples - first.sound.samples) > 0.01


@pytest.mark.slow
def test_an_interrupted_file_goes_on_and_equals_one_converted_in_memory(
    models, voice, small_tiles, seconds_heard, tmp_path
):
    target, chosen = tmp_path / "out/result.wav", ConvertSettings(output_rate="voice")
    wanted = convert(RecordingHost(models), voice, read_sound(SAMPLE_SOURCE), chosen).sound
    once = seconds_heard.copy()

    def run(host, settings=chosen):
        convert_file(convert_request(host, voice, settings.spelled() | {"clean": False}), SAMPLE_SOURCE, target)

    with pytest.raises(Cancelled):
        run(RecordingHost(models, "Tracking pitch: 3"), ConvertSettings(seed=1))
    seconds_heard.clear()
    for stage in ("Tracking pitch: 2", "Encoding content: 3", "Synthesizing: 2"):
        with pytest.raises(Cancelled):
            run(RecordingHost(models, stage))
        assert not target.exists()
        assert len(list(target.parent.glob(".menura-*/*/"))) == 1
    run(host := RecordingHost(models))
    assert host.said("going on from where its conversion stopped")
    assert seconds_heard == once
    assert np.allclose(read_sound(target).samples, wanted.samples, atol=1e-6)
    assert {path.name for path in target.parent.iterdir()} == {target.name, LEDGER_NAME}


@pytest.mark.slow
def test_a_job_starts_afresh_once_its_pitch_track_is_in_a_key(models, voice, small_tiles, tmp_path):
    track = PitchTrack(np.full(100, 200, np.float32), open_ended=True)
    for pitch in (track, replace(track, tuned=True)):
        request = convert_request(host := RecordingHost(models, "Encoding content: 2"), voice, {}, pitch=pitch)
        with pytest.raises(Cancelled):
            convert_file(request, SAMPLE_SOURCE, tmp_path / "result.wav")
        assert not host.said("going on from where")


def test_a_result_too_large_for_a_wav_header_is_still_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("menura.audio.write._LARGEST_WAV_BYTES", 1000)
    write_sound(tmp_path / "a.wav", Sound(vowel(1)[None], 16_000))
    assert soundfile.info(tmp_path / "a.wav").format == "RF64"
    assert read_sound(tmp_path / "a.wav").length == 16_000


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_a_full_disk_is_an_error_and_keeps_the_earlier_result(suffix, tmp_path):
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    path = write(tmp_path / f"a{suffix}", vowel(0.1))
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(MenuraError, match="disk has room"):
            write_sound(path, Sound(vowel(30)[None], 16_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
