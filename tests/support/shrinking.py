"""Toy runs, for tests of how training behaves rather than of what it learns.

`python -m support.shrinking` is the command `menura` with such runs.
"""

import runpy
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.training import planning, train
from menura.training.recipe import build_recipe

from .sizes import shrunk_model
from .sounds import SAMPLE_SOURCE

# The multi-scale loss needs 13 frames at 16 kHz.
_WINDOW_FRAMES, _SEGMENT_FRAMES = 20, 14


def speech_clip(seconds=1):
    sound = read_sound(SAMPLE_SOURCE)
    return Sound(sound.samples[:, sound.rate : round((1 + seconds) * sound.rate)], sound.rate)


_SOURCES = [speech_clip()]


def _with_short_windows(host, dataset, plan, sources=()):
    recipe = build_recipe(host, dataset, plan, sources or _SOURCES)
    if hasattr(recipe, "segment_frames"):
        is_whole = recipe.segment_frames == recipe.window_frames
        recipe.segment_frames = _WINDOW_FRAMES if is_whole else _SEGMENT_FRAMES
    if hasattr(recipe, "window_frames"):
        recipe.window_frames = _WINDOW_FRAMES
    if plan.settings.recipe == "vocoder":
        recipe._frames = _SEGMENT_FRAMES
    return recipe


@contextmanager
def shrinking():
    """The small presets get toy networks. Windows and samples are short, and a dry run takes one step."""
    fresh_plan = planning._fresh_plan

    def toy_plan(*arguments):
        plan = fresh_plan(*arguments)
        return replace(plan, model=shrunk_model(plan.model)) if plan.settings.preset == "small" else plan

    with (
        mock.patch.object(planning, "_fresh_plan", toy_plan),
        mock.patch("menura.training.recipe.build_recipe", _with_short_windows),
        mock.patch.object(train, "build_recipe", _with_short_windows),
        mock.patch("menura.training.dry_run._RETIME_UNDER_SECONDS", 0),
        mock.patch("menura.training.voice_recipe._SAMPLE_SECONDS", 1),
        mock.patch("menura.families.flow.recipe._DEMO_SECONDS", 2),
    ):
        yield


if __name__ == "__main__":
    with shrinking():
        runpy.run_module("menura", run_name="__main__")
