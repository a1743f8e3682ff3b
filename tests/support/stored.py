"""Makes a release's tiny stored files, which every later version must open.

usage, in tests/: python ../tools/dev.py python -m support.stored released/VERSION
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import menura
from menura import cli
from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.core.local_host import LocalHost
from menura.core.published import obtain
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.features.encoder_files import locate_encoder
from menura.jobs.batch import batch_request, convert_batch
from menura.jobs.generate import resynthesize
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings, SpeakSettings
from menura.scene.embedding import CAMPPLUS_FILE
from menura.training import planning
from menura.training.settings import Request
from menura.training.train import train

from .runs import EVERY_STATE
from .scenes import guest_says, host_says, scene
from .sizes import shrunk_model
from .sounds import ROOT, SAMPLE_SOURCE, copy_sample, write, write_sidecars
from .standins import TINY_ENCODER, save_tiny_encoder

_FEATURES = {"encoder": TINY_ENCODER, "pitch": "fcpe"}
_NO_DISCRIMINATORS = {"adversarial": 0, "features": 0}
RUNS = {
    "vocoder": {},
    "quick": _FEATURES | EVERY_STATE,
    "rvc": _FEATURES | _NO_DISCRIMINATORS | {"sample_rate": "32000"},
    "vits-svc": _FEATURES | _NO_DISCRIMINATORS,
    "flow": _FEATURES | {"vocoder": "runs/vocoder"},
    "tts": {"vocoder": "runs/vocoder"},
}
_SIZES = {"width": 4, "feed_forward": 4, "latent": 4, "speaker_width": 4, "blocks": 1, "layers": 1}


def result_of(host, release, recipe):
    """What the recipe's stored model makes of the stored line."""
    run, line = release / "runs" / recipe, read_sound(release / "lines/line.wav")
    if recipe == "tts":
        return menura.load_model(run / "model.safetensors").job("speak")(host, "Hello.", SpeakSettings())
    if recipe == "vocoder":
        return resynthesize(host, menura.load_model(run / "model.safetensors"), line)
    settings = ConvertSettings(precision="fp32", retrieval=0, output_rate="input")
    return convert(host, menura.load_voice(run / "voice.safetensors"), line, settings).sound


def convert_lines(host, release):
    voice = menura.load_voice(release / "runs/quick/voice.safetensors")
    return convert_batch(host, batch_request(voice, release / "lines", {}), release / "job").lines


def _make_clone_and_podcast(host, release):
    speaker_model = shutil.copy(obtain(LocalHost("cpu"), CAMPPLUS_FILE), release / "models/encoders")
    os.environ["MENURA_MODELS"] = str(release / "models")
    write(release / "clip.flac", host_says(5)[: 5 * 16_000])
    assert cli.main(["clone", "clip.flac", "clone/clone.safetensors", "--steps", "3", "--device", "cpu"]) == 0
    line, clone = read_sound(release / "lines/line.wav"), menura.load_voice(release / "clone/clone.safetensors")
    settings = ConvertSettings(precision="fp32", retrieval=0.5, output_rate="input")
    write_sound(release / "heard/clone.flac", convert(host, clone, line, settings).sound)
    assert cli.main(["convert", "runs/quick", "lines/line.wav", "single/line.wav", "--device", "cpu"]) == 0
    write(release / "talk/talk.flac", scene(host1=host_says(2), guest=guest_says(1), host2=host_says(3))[0])
    write(release / "talk/guest.flac", guest_says(3))
    prepare(host, release / "talk", (), release / "podcast", PrepareSettings(held_out=0.25))
    Path(speaker_model).unlink()


def _make(release):
    host, make_plan = LocalHost("cpu", release / "models"), planning.make_plan
    save_tiny_encoder(release / "models/encoders" / TINY_ENCODER, width=16)
    aligner = locate_encoder(LocalHost("cpu"), "wav2vec2").weights.parent
    aligner = shutil.copytree(aligner, release / "models/encoders" / aligner.name)
    recordings, source = copy_sample(release / "recordings", [2, 3]), read_sound(SAMPLE_SOURCE)
    for path in recordings.iterdir():
        write(path, resample(read_sound(path).mono(), read_sound(path).rate, 16_000))
    write_sidecars(recordings)
    write_sound(release / "lines/line.wav", Sound(source.samples[:, source.rate : 3 * source.rate // 2], source.rate))
    dataset = prepare(host, recordings, (), release / "dataset", PrepareSettings(held_out=0.25))

    def small_plan(*arguments):
        plan = make_plan(*arguments)
        return replace(plan, model=shrunk_model(plan.model, _SIZES))

    for recipe, chosen in RUNS.items():
        shared = {"recipe": recipe, "steps": 3, "batch_size": 2, "precision": "fp32", "sample_rate": "16000"}
        with mock.patch.object(planning, "make_plan", small_plan):
            train(host, dataset, release / "runs" / recipe, Request.of(shared | chosen))
        write_sound(release / f"heard/{recipe}.flac", result_of(host, release, recipe))
    convert_lines(host, release)
    _make_clone_and_podcast(host, release)
    for kind, folder in (("workflows", "example_workflows"), ("prompts", "example_workflows/api")):
        (release / kind).mkdir()
        for template in (ROOT / folder).glob("*.json"):
            shutil.copy(template, release / kind / template.name.lstrip("0123456789-"))
    spare = ("runs/*/samples", "runs/*/tensorboard", "dataset/cuts", "*/features", "dataset/alignments")
    for folder in (aligner, recordings, *(found for pattern in spare for found in release.glob(pattern))):
        shutil.rmtree(folder)
    for downloads in list(release.glob("models/*/.downloads")):
        shutil.rmtree(downloads)
    for lock in release.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    # Runs record the paths that they are given.
    os.chdir(sys.argv[1])
    _make(Path())
