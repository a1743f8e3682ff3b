"""Tiles, precision and the cache, with separators whose result is known."""

import os

import numpy as np
import pytest
import torch

from menura import MenuraError
from menura.audio.sound import Sound
from menura.separators import cache, separator_named, split, splitting
from support.gpu import GPU, stand_in_gpu
from support.separators import use_function
from support.sounds import decibels_apart, vowel
from support.standins import RecordingHost


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The shapes that a separator which halves its input is given."""
    shapes = []
    use_function(monkeypatch, tmp_path, lambda song: shapes.append(song.shape) or song / 2, cpu_cost=100.0)
    return shapes


def stems(models, song, host=None):
    host = host or RecordingHost(models)
    return split(host, separator_named(host), song)


def song_of(seconds, hz=200, rate=44_100):
    return Sound(np.stack([vowel(seconds, rate, hz, top_hz=500), vowel(seconds, rate, 300, top_hz=500)]), rate)


@pytest.mark.parametrize("at_once", [1, 3])
def test_a_long_song_passes_in_bounded_tiles_that_join(at_once, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "tiles_at_once", lambda device, size: at_once)
    monkeypatch.setattr(splitting, "block_frames", lambda device: 1000 * at_once)
    vocals, _ = stems(tmp_path, song := song_of(30))
    assert sum(shape[0] for shape in calls) == 4 and max(shape[0] for shape in calls) == at_once
    assert max(shape[2] for shape in calls) <= 10 * 44_100
    assert decibels_apart(vocals.samples, song.samples / 2) > 80


@pytest.mark.parametrize(("seconds", "rate", "channels"), [(0.01, 8000, 1), (2, 48_000, 2), (1.5, 96_000, 1)])
def test_the_stems_add_up_to_the_song(seconds, rate, channels, calls, tmp_path):
    song = Sound(song_of(seconds, rate=rate).samples[:channels], rate)
    vocals, rest = stems(tmp_path, song)
    assert vocals.samples.shape == rest.samples.shape == (2, song.length)
    assert decibels_apart(vocals.samples + rest.samples, np.broadcast_to(song.samples, (2, song.length))) > 100


def test_a_new_host_repeats_nothing_unless_the_song_the_weights_or_the_stored_stem_changed(calls, tmp_path):
    first = stems(tmp_path, song_of(1))[0]
    assert np.array_equal(stems(tmp_path, song_of(1))[0].samples, first.samples) and len(calls) == 1
    (stored,) = (tmp_path / "separators" / cache.FOLDER).iterdir()
    stored.write_bytes(stored.read_bytes()[:-4] + b"torn")
    assert np.array_equal(stems(tmp_path, song_of(1))[0].samples, first.samples) and len(calls) == 2
    stems(tmp_path, song_of(1, 201))
    separator_named(RecordingHost(tmp_path)).path.write_text("other weights")
    stems(tmp_path, song_of(1))
    assert len(calls) == 4


def test_the_stem_that_was_used_longest_ago_makes_way(calls, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * song_of(1).samples.nbytes)
    for hz in (100, 200, 100, 300, 100):
        stems(tmp_path, song_of(1, hz))
        # A disk's clock is too coarse for such quick calls.
        for path in (tmp_path / "separators" / cache.FOLDER).iterdir():
            os.utime(path, (0, path.stat().st_mtime - 60))
    assert len(calls) == 3 and len(list((tmp_path / "separators" / cache.FOLDER).iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_a_notice(calls, tmp_path):
    (tmp_path / "separators" / cache.FOLDER).write_text("in the way")
    assert stems(tmp_path, song_of(1), host := RecordingHost(tmp_path))[0].samples.any()
    assert host.said("could not be kept")


def test_a_long_wait_on_a_cpu_is_announced_before_it_begins(calls, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    host = RecordingHost(tmp_path)
    monkeypatch.setattr(host, "notify", lambda text: host.notices.append((text, len(calls))))
    for seconds in (1, 6, 6):
        stems(tmp_path, song_of(seconds), host)
    assert host.notices == [("On this CPU, demucs will take roughly 5 min.", 1)]


def test_a_song_crosses_to_a_gpu_once_however_many_tiles_it_has(tmp_path, monkeypatch):
    use_function(monkeypatch, tmp_path, lambda song: song / 2, tile_bytes=2**30)
    host, song = RecordingHost(tmp_path), song_of(30)
    separator, host.device = separator_named(host), GPU
    with stand_in_gpu() as gpu:
        splitting.stem_of(host, separator, song_of(1))
        gpu.reset()
        assert decibels_apart(splitting.stem_of(host, separator, song), song.samples / 2) > 80
        assert (gpu.uploads.total(), gpu.read_backs.total()) == (1, 1)


def test_what_overflows_in_half_precision_is_computed_again(tmp_path, monkeypatch):
    def overflowing(song):
        return torch.nn.functional.linear(song[..., None] * 1e6, torch.ones(1, 1))[..., 0] / 2e6

    use_function(monkeypatch, tmp_path, overflowing, takes_fp16=True)
    monkeypatch.setattr(splitting, "default_precision", lambda host: "fp16")
    vocals, _ = stems(tmp_path, song := song_of(12), host := RecordingHost(tmp_path))
    assert decibels_apart(vocals.samples, song.samples / 2) > 80
    assert len(host.notices) == 1 and host.said("full precision")


def test_a_separator_that_gives_no_numbers_is_named_and_nothing_is_kept(tmp_path, monkeypatch):
    use_function(monkeypatch, tmp_path, lambda song: song * torch.nan)
    with pytest.raises(MenuraError, match=r"NaN or infinite samples, so .*function-0 is damaged"):
        stems(tmp_path, song_of(1))
    assert not (tmp_path / "separators" / cache.FOLDER).exists()
