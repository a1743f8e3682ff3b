"""Pitch trackers on labelled singing, and a cover of it.

usage: python benchmarks/singing.py SINGING LABELS MUSIC [--trackers NAME...] [--voice VOICE]

LABELS is a CSV of seconds and Hz. Each tracker gets the singing clean, and over MUSIC of the same loudness.
With a VOICE, the singing is converted with default settings and mixed over the music, and the new vocal (the
mix less the music) is tracked by pYIN, which no conversion uses.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import score

import menura
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.local_host import LocalHost
from menura.features.pitch_track import PitchTrack
from menura.jobs.mix import MixSettings, loudness, mix
from menura.jobs.pitch import extract_pitch
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings


def accuracy(found: np.ndarray, labels: np.ndarray) -> dict:
    """A labelled frame that is found unvoiced counts as wrong."""
    frames = min(len(found), len(labels))
    found, labels = found[:frames], labels[:frames]
    voiced = labels > 0
    cents = 1200 * np.log2(np.maximum(found[voiced], 1) / labels[voiced])
    f1 = score.voicing_f1(found > 0, voiced)
    return {"within_50_cents": round(float((np.abs(cents) <= 50).mean()), 3), "voicing_f1": round(f1, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("singing", "labels", "music", "--voice"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trackers", nargs="*", default=["fcpe", "pyin"])
    given, host = parser.parse_args(), LocalHost("cpu")
    singing, music = read_sound(given.singing), read_sound(given.music)
    labels = PitchTrack.decode(given.labels.read_bytes(), given.labels.name).f0
    music = Sound(music.samples[:, : singing.length * music.rate // singing.rate], music.rate)
    over_music = mix(host, singing, music, music, MixSettings(reverb=0))
    for tracker in given.trackers:
        clean, started = accuracy(extract_pitch(host, singing, tracker).f0, labels), time.process_time()
        mixed = accuracy(extract_pitch(host, over_music, tracker).f0, labels)
        cost = round((time.process_time() - started) / (len(labels) / 100), 3)
        print(json.dumps({"tracker": tracker, "clean": clean, "over_music": mixed, "cpu_seconds_per_second": cost}))
    if given.voice:
        result = convert(host, menura.load_voice(given.voice), singing, ConvertSettings())
        song = mix(host, result.sound, music, singing, MixSettings(shift=result.shift))
        vocal = Sound(song.samples - music.samples, song.rate)
        wanted = loudness(np.tile(singing.mono(), (len(music.samples), 1)), singing.rate)
        followed = accuracy(extract_pitch(host, vocal, "pyin").f0, labels * 2 ** (result.shift / 12))
        louder = round(loudness(vocal.samples, vocal.rate) - wanted, 2)
        print(
            json.dumps(
                {
                    "shift": result.shift,
                    **followed,
                    "lu_from_original": louder,
                    "peak": float(np.abs(song.samples).max()),
                }
            )
        )


if __name__ == "__main__":
    main()
