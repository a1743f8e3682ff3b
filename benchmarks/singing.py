"""Pitch trackers and whole covers, on singing whose pitch is labelled."""

import time
from pathlib import Path

import librosa
import numpy as np

import menura
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.transpose import transposed
from menura.core.local_host import LocalHost, default_models_folder
from menura.features.pitch_track import PitchTrack
from menura.jobs.cover import CoverSettings, cover
from menura.jobs.mix import fitted, loudness
from menura.jobs.pitch import extract_pitch

from .output import report
from .standins import use_spleeter

HARMONY_SEMITONES, HARMONY_DB = 4, -9


def read_labels(path: Path) -> np.ndarray:
    return PitchTrack.decode(path.read_bytes(), path.name).f0


def accuracy(found: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Both are Hz, and 0 where unvoiced. A labelled frame that is found unvoiced counts as wrong."""
    frames = min(len(found), len(labels))
    found, labels = found[:frames], labels[:frames]
    heard, sung = found > 0, labels > 0
    cents = 1200 * np.log2(np.maximum(found[sung], 1) / labels[sung])
    return {
        "within_50_cents": (np.abs(cents) <= 50).mean(),
        "voicing_f1": 2 * (heard & sung).sum() / (heard.sum() + sung.sum()),
    }


def stems_of(singing: Sound, music: Sound) -> tuple[np.ndarray, np.ndarray]:
    """The singing and as much of the music, equally loud, at the music's rate."""
    rate = music.rate
    backing = music.samples[:, : singing.length * rate // singing.rate]
    vocal = fitted(singing, Sound(backing, rate)).samples
    decibels = loudness(backing, rate) - loudness(vocal, rate)
    return vocal * np.float32(10 ** (decibels / 20)), backing


def trackers(singing: Path, labels: Path, music: Path, tracker: list[str] | None = None) -> None:
    """Each tracker on SINGING: clean, and over MUSIC that is as loud. LABELS is a CSV of seconds and Hz."""
    host, clean, song, wanted = LocalHost("cpu"), read_sound(singing), read_sound(music), read_labels(labels)
    vocal, backing = stems_of(clean, song)
    for name in tracker or ("fcpe", "pyin", "swiftf0"):
        alone = accuracy(extract_pitch(host, clean, name).f0, wanted)
        started = time.process_time()
        over_music = accuracy(extract_pitch(host, Sound(vocal + backing, song.rate), name).f0, wanted)
        cost = (time.process_time() - started) * clean.rate / clean.length
        report(tracker=name, clean=alone, over_music=over_music, cpu_seconds_per_second=cost)


def onset_share(music: Sound, semitones: float) -> float:
    """How much of librosa's spectral flux a change of key keeps, at the onsets that it finds in the original."""

    def flux(samples: np.ndarray) -> np.ndarray:
        return librosa.onset.onset_strength(y=samples.mean(0), sr=music.rate, hop_length=256, n_fft=1024)

    def at_onsets(strength: np.ndarray) -> float:
        return np.mean([strength[max(onset - 2, 0) : onset + 3].max() for onset in onsets])

    before, after = flux(music.samples), flux(transposed(music.samples, music.rate, semitones))
    onsets = librosa.onset.onset_detect(onset_envelope=before, sr=music.rate, hop_length=256)
    return at_onsets(after) / at_onsets(before)


def covers(singing: Path, labels: Path, music: Path, voice: Path, separator: str = "spleeter") -> None:
    """Whether a cover keeps the melody and the vocal's loudness, and a change of key the backing's attacks.

    SINGING is put over MUSIC that is as loud: alone, and with a harmony, which is itself a major third higher and 9 dB
    quieter. The cover's wet vocal is tracked by pYIN, which no conversion uses. `spleeter` is the tests' separator.
    """
    if separator == "spleeter":
        use_spleeter(default_models_folder(), separator)
    host, loaded, settings = LocalHost(None), menura.load_voice(voice), CoverSettings.of({"separator": separator})
    song, wanted = read_sound(music), read_labels(labels)
    report(onset_strength={semitones: onset_share(song, semitones) for semitones in (3, -3)})
    (lead, backing), rate = stems_of(read_sound(singing), song), song.rate
    harmony = transposed(lead, rate, HARMONY_SEMITONES) * np.float32(10 ** (HARMONY_DB / 20))
    for name, vocals in (("solo", lead), ("harmony", lead + harmony)):
        result = cover(host, loaded, Sound(backing + vocals, rate), settings)
        wet = result.stems["wet_vocal"]
        found = accuracy(extract_pitch(host, wet, "pyin").f0, wanted * 2 ** (result.shift / 12))
        louder = loudness(wet.samples, rate) - loudness(vocals, rate)
        report(song=name, shift=result.shift, **found, lu_from_original=louder)
