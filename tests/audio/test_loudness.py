"""Loudness by BS.1770, in blocks."""

import numpy as np
import pyloudnorm
import pytest
from scipy.signal import resample_poly

from menura.audio.loudness import at_loudness, integrated_loudness
from menura.audio.read import read_sound
from support.sounds import SAMPLE_SOURCE, silence


def tone(decibels, seconds, rate=48_000):
    return (10 ** (decibels / 20) * np.sin(2 * np.pi * 997 * np.arange(seconds * rate) / rate)).astype(np.float32)


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000, 96_000])
def test_the_standards_tone_has_its_loudness(rate):
    assert integrated_loudness([tone(0, 2, rate)], rate, 1) == pytest.approx(-3.01, abs=0.06)
    assert integrated_loudness([tone(-23, 2, rate)], rate, 2) == pytest.approx(-23, abs=0.06)


def test_quiet_passages_and_the_subwoofer_do_not_count():
    parts = [tone(-72, 5), tone(-36, 5), tone(-23, 30), tone(-36, 5)]
    assert integrated_loudness(parts, 48_000, 2) == pytest.approx(-23, abs=0.1)
    surround = np.stack([tone(level, 1) for level in (-28, -28, -24, 0, -30, -30)])
    assert integrated_loudness([surround], 48_000, 6) == pytest.approx(-23, abs=0.1)


@pytest.mark.parametrize("target", [-30, -16, -13])
@pytest.mark.parametrize("weights", [1, [[1], [0.3]]])
def test_a_target_is_met_without_clipping_however_the_blocks_fall(target, weights):
    speech = read_sound(SAMPLE_SOURCE)
    samples = speech.samples[0, : 5 * speech.rate] * np.float32(weights)
    results = []
    for count in (1, 40):
        blocks, reached = at_loudness(np.array_split(samples, count, -1).__iter__, speech.rate, 2, target)
        results.append(np.broadcast_to(np.concatenate(list(blocks()), -1), (2, samples.shape[-1])))
        assert reached == pytest.approx(target, abs=0.1)
    assert np.abs(results[0] - results[1]).max() < 1e-5
    assert pyloudnorm.Meter(speech.rate).integrated_loudness(results[1].T) == pytest.approx(target, abs=0.2)
    assert np.abs(resample_poly(results[1], 8, 1, axis=1)).max() < 10 ** (-1 / 20)


def test_silence_stays_and_a_grunt_is_measured_whole():
    blocks, reached = at_loudness([silence(1)].__iter__, 16_000, 1, -16)
    assert reached == -np.inf and not next(blocks()).any()
    assert integrated_loudness([tone(-20, 1)[:7000]], 48_000, 2) == pytest.approx(-20, abs=0.1)
