from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from menura.audio.filters import resample
from menura.audio.health import lowest_rate_for, measure_bandwidth
from menura.audio.level import SPEECH_RMS
from menura.audio.slicing import find_clips
from menura.core.tiling import tiles
from support.sounds import silence, vowel

RATES = (16_000, 24_000, 32_000, 40_000, 48_000)


@given(
    pattern=st.lists(st.tuples(st.floats(0, 2), st.floats(0.25, 9)), min_size=1, max_size=5),
    rate=st.sampled_from([8_000, 11_025, 16_000, 22_050, 44_100]),
    longest=st.floats(2, 10),
)
def test_clips_are_ordered_bounded_and_hold_all_the_sound(pattern, rate, longest):
    pieces = [(silence(gap, rate), vowel(length, rate, top_hz=500, level=SPEECH_RMS)) for gap, length in pattern]
    samples = np.concatenate([piece for pair in pieces for piece in pair])
    spans = find_clips(samples, rate, longest)
    assert all(first.stop <= second.start for first, second in pairwise(spans))
    assert all(0.2 * rate - 1 <= span.stop - span.start <= longest * rate + 1 for span in spans)
    left = samples.copy()
    for span in spans:
        left[span] = 0
    assert not left[: -rate // 100 - 1].any()


def test_breaths_and_a_little_silence_are_kept_and_long_pauses_are_not():
    breath = np.random.default_rng(0).normal(0, SPEECH_RMS * 10 ** (-30 / 20), 8000).astype(np.float32)
    speech = vowel(1, level=SPEECH_RMS)
    samples = np.concatenate([silence(2), breath, silence(0.3), speech, silence(3), speech, silence(2)])
    spans = [(span.start / 16_000, span.stop / 16_000) for span in find_clips(samples, 16_000, 10)]
    assert spans == [(1.75, 4.05), (6.55, 8.05)]


def test_a_long_passage_is_cut_in_its_short_pause():
    speech = vowel(7, level=SPEECH_RMS)
    first, second = find_clips(np.concatenate([speech, silence(0.15), speech]), 16_000, 10)
    assert first.stop == second.start
    assert 7 < first.stop / 16_000 < 7.15


@pytest.mark.parametrize(
    ("recorded", "expected"), [(8_000, 16_000), (16_000, 16_000), (22_050, 24_000), (32_000, 32_000), (44_100, 48_000)]
)
def test_upsampling_does_not_fool_the_choice_of_rate(recorded, expected):
    hiss = np.random.default_rng(0).normal(0, 0.01, 2 * recorded).astype(np.float32)
    stored = np.round(resample(vowel(2, recorded) + hiss, recorded, 48_000) * 32767) / 32767
    assert lowest_rate_for(measure_bandwidth(stored, 48_000), RATES) == expected


@given(frames=st.integers(1, 20_000), size=st.sampled_from([200, 1200, 2000]), context=st.sampled_from([0, 40, 100]))
def test_tiles_keep_every_frame_once(frames, size, context):
    pieces = tiles(range(frames), size, context)
    kept = [frame for tile in pieces for frame in range(tile.start, tile.stop)[tile.kept()]]
    assert kept == list(range(frames))
    assert all(tile.keep_start % 2 == 0 and tile.stop - tile.start <= size + 2 * context + 2 for tile in pieces)
