"""The steps around the networks against upstream's outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import menura
from menura.audio.level import limit_peak
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream
from menura.features.streams import fill_unvoiced
from menura.nn.attention import pitch_bins
from menura.pipeline.convert import convert
from menura.pipeline.levels import envelope, following_gains, with_gains
from menura.pipeline.retrieval import blend, mean_of_neighbours, nearest_vectors
from menura.pipeline.scratch import IN_MEMORY
from menura.pipeline.settings import ConvertSettings
from menura.pipeline.source import Source
from menura.voices.faiss_index import decode_index
from support.reference import FOLDER, assert_matches, relative_error, rvc_voice, vectors
from support.standins import RecordingHost, save


def followed(converted, source, amount):
    """With a gain for each sample, as upstream has it."""
    envelopes = []
    for samples, hop in ((converted, 400), (source, 160)):
        frames = np.pad(samples, (0, -len(samples) % hop)).reshape(-1, hop)
        envelopes.append(envelope(torch.from_numpy(frames).square().mean(1)))
    return converted * following_gains(*envelopes, amount, len(converted)).numpy()


def test_pitch_bins_in_both_conventions():
    case = vectors("pitch_bins")
    for row, semitones in enumerate(case["semitones"].tolist()):
        f0 = case["f0"] * 2 ** (semitones / 12)
        assert torch.equal(pitch_bins(f0), case["coarse"][row])
        assert_matches(fill_unvoiced(f0, 0), case["f0_filled"][row])
        assert torch.equal(pitch_bins(fill_unvoiced(f0, 0)), case["coarse_filled"][row])


def test_retrieval_and_protection():
    case = vectors("retrieval")
    index = decode_index(next(FOLDER.glob("vectors/*.index")).read_bytes(), 256, "index")
    assert_matches(index.double().sum(1), case["bank_row_sums"])
    assert torch.equal(nearest_vectors(case["features"], index, "distance"), case["exact_ids"])
    neighbours = index[nearest_vectors(case["features"], index, "distance")]
    retrieved = mean_of_neighbours(case["features"], neighbours, "distance")
    assert_matches(blend(case["features"], retrieved, torch.ones(16), case["index_rate"], 1), case["exact_blended"])
    doubled = (tensor.repeat_interleave(2, dim=0) for tensor in (case["features"], retrieved))
    protected = blend(*doubled, (case["f0"] > 0).float(), case["index_rate"], 1 - case["protect"])
    assert_matches(protected, case["exact_protected"])


@pytest.mark.parametrize("row", [0, 1])
def test_loudness_following(row):
    case = vectors("rms_mix")
    amount = 1 - float(case["rates"][row])
    mixed = followed(case["converted"].numpy(), case["source"].numpy(), amount)
    assert_matches(mixed[::16], case["mixed_every_16th"][row])
    # Menura takes a gain for each frame, and draws lines between those.
    frames, source = case["converted"].view(-1, 400), case["source"].view(-1, 160)
    gains = following_gains(*(envelope(one.square().mean(1)) for one in (frames, source)), amount, len(frames))
    assert relative_error(torch.cat(list(with_gains(frames.chunk(3), gains))).flatten(), mixed) < 1e-3


@pytest.mark.slow
def test_whole_pipeline(stand_in_models, tmp_path, monkeypatch):
    case = vectors("pipeline")
    voice = menura.load_voice(save(tmp_path / "voice.pth", rvc_voice(case["manifest"])))
    voice.index = case["bank"]
    # The vector was made from a given pitch track and without noise.
    monkeypatch.setattr("menura.features.pitch.PitchTracker.extract", lambda *_: [case["f0_padded"].float()])
    monkeypatch.setattr("menura.pipeline.stages.gaussian_noise", lambda _: torch.zeros_like)
    chosen = ConvertSettings(shift=case["semitones"], retrieval=case["index_rate"], protect=1 - case["protect"])
    monkeypatch.setattr("menura.pipeline.placing.peak_limited", lambda blocks, rate: blocks)
    sound = Sound(case["audio_16k"].numpy()[None], 16_000)
    source = Source(None, SoundStream.of(sound), IN_MEMORY, "")
    audio = convert(RecordingHost(stand_in_models), voice, sound, replace(chosen, follow_loudness=0)).sound.samples[0]
    assert len(audio) == round(source.length * 2.5)
    # Upstream drops the last 11 ms before it follows the loudness.
    audio = followed(audio[: len(case["audio"])], source.read(0, source.length), 1 - case["rms_mix"])
    assert_matches(limit_peak(audio, 0.99), case["audio"])
