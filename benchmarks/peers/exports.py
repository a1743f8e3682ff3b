"""Whether RVC WebUI's and Applio's own loaders open our exports, and render the same audio."""

import importlib
import itertools
import json
import math
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import menura
from menura.core.local_host import LocalHost
from menura.families.rvc.pretrained import read_base
from menura.nn.attention import pitch_bins
from menura.nn.synthesizer import Frames
from support.reference import relative_error, rvc_voice

from ..output import report
from .checkouts import Peer, enter, open_voice

FRAMES = 50
TOLERANCE = 1e-4


def synthetic(name: str, shape: tuple[int, ...], mean: float, spread: float, dtype: str) -> torch.Tensor:
    """As the tests draw their weights."""
    normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.from_numpy((mean + spread * normal).astype(dtype))


def spread_of(name: str, shape: torch.Size) -> tuple[float, float]:
    """A mean and σ at which every part of the network shapes the result."""
    if name.endswith(("original0", "gamma")):
        return (0.3 if "dec.conv_post" in name else 0.8), 0.05
    if "m_source" in name and name.endswith("weight"):
        return 5 / shape.numel() ** 0.5, 0.5
    if len(shape) == 1:
        return 0.0, 0.01 if name.startswith("dec.") and name.endswith("bias") else 0.1
    return 0.0, (2 if "input_conv" in name else 1) / math.prod(shape[1:]) ** 0.5


def with_synthetic_weights(network: torch.nn.Module) -> Any:
    state = network.state_dict().items()
    network.load_state_dict(
        {key: synthetic(key, old.shape, *spread_of(key, old.shape), "float16") for key, old in state}
    )
    return network.eval()


@contextmanager
def every_draw_at(value: float, phase: float = 0.0) -> Iterator[None]:
    """Applio's Gaussian draws, and the uniform ones that start its overtones."""
    with (
        mock.patch("torch.randn_like", lambda like: torch.full_like(like, value)),
        mock.patch("torch.rand", lambda *shape, **_: torch.full(shape, phase)),
    ):
        yield


def sample_frames(width: int, count: int = FRAMES) -> Frames:
    content, f0 = synthetic("content", (1, count, width), 0, 1, "float32"), torch.linspace(110, 330, count)[None]
    f0[:, 2 * count // 5 : count // 2] = 0
    return Frames(content, f0, f0.sign(), 0 * f0, torch.tensor([0]), torch.zeros(1))


def error_without_offset(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Random weights give audio with a large constant part, which would flatter the relative error."""
    return relative_error(actual - expected.mean(), expected - expected.mean())


def saved_by_applio(decoder: str, rate: int, folder: Path) -> tuple[Any, Any]:
    """Its generator and discriminator, which it also writes as voice.pth, G_1.pth and D_1.pth."""
    utilities = importlib.import_module("rvc.train.utils")
    sizes = utilities.HParams(**json.loads(Path(f"rvc/configs/{rate}.json").read_text()))
    generator = importlib.import_module("rvc.lib.algorithm.synthesizers").Synthesizer(
        sizes.data.filter_length // 2 + 1, 32, **sizes.model, use_f0=True, sr=rate, vocoder=decoder
    )
    discriminator = importlib.import_module("rvc.lib.algorithm.discriminators").MultiPeriodDiscriminator(
        version="v3" if decoder == "RefineGAN" else "v2"
    )
    for half, network in (("G", generator), ("D", discriminator)):
        optimizer = torch.optim.AdamW(with_synthetic_weights(network).parameters())
        utilities.save_checkpoint(network, optimizer, 1e-4, 1, folder / f"{half}_1.pth", optimizer)
    (folder / "model_info.json").write_text('{"embedder_model": "contentvec"}')
    extract = importlib.import_module("rvc.train.process.extract_model").extract_model
    extract(generator.state_dict(), rate, "voice", str(folder / "voice.pth"), 1, 1, sizes, decoder)
    return generator, discriminator


@torch.no_grad()
def read_from_applio(decoder: str, rate: int, folder: Path) -> tuple[menura.Voice, dict[str, float]]:
    generator, discriminator = saved_by_applio(decoder, rate, folder)
    voice, frames, errors = menura.load_voice(folder / "voice.pth"), sample_frames(768), {}
    for name, value in (("noise_off", 0.0), ("noise_at_1", 1.0)):
        with every_draw_at(value):
            audio = generator.infer(
                frames.content, torch.tensor([FRAMES]), pitch_bins(frames.f0), frames.f0, frames.speaker
            )
        ours = voice.network(frames, lambda like, value=value: torch.full_like(like, value))
        errors[name] = error_without_offset(ours, audio[0][:, 0])
    base = read_base(LocalHost("cpu", folder), str(folder / "G_1.pth"), None, rate)
    spectrogram = synthetic("spectrogram", (1, generator.enc_q.pre.in_channels, FRAMES), 0, 1, "float32").abs()
    lengths, generator.randomized = torch.tensor([FRAMES]), False
    # Menura makes a phase of erf(x / √2) / 2 from a Gaussian x.
    with every_draw_at(1.0, math.erf(0.5**0.5) / 2):
        audio = generator(
            frames.content, lengths, pitch_bins(frames.f0), frames.f0, spectrogram, lengths, frames.speaker
        )[0]
    mask, segment = torch.ones(1, 1, FRAMES), torch.arange(FRAMES)[None]
    ours = base.generator.train()(frames, spectrogram, mask, segment, torch.ones_like).audio
    errors["training"] = error_without_offset(ours, audio[:, 0])
    members = zip(base.discriminator(audio[:, 0]), discriminator.discriminators, strict=True)
    layers = (pair for maps, member in members for pair in zip(maps, member(audio)[1], strict=True))
    return voice, errors | {"discriminator": max(itertools.starmap(relative_error, layers))}


def applios_voices(scratch: Path) -> Iterator[tuple[str, menura.Voice, dict[str, float]]]:
    for decoder, rate in itertools.product(("RefineGAN", "MRF HiFi-GAN"), (24_000, 32_000, 40_000, 48_000)):
        voice, errors = read_from_applio(decoder, rate, scratch)
        voice.index = torch.randn(400, voice.info.inputs.width)
        yield f"{decoder} {rate}", voice, errors


def voices(scratch: Path, given: list[Path]) -> Iterator[tuple[str, menura.Voice, dict[str, float]]]:
    for parts in itertools.product(("v1", "v2"), ("32k", "40k", "48k"), ("f0", "nof0")):
        name = "_".join(parts)
        torch.save(rvc_voice(f"synth_{name}"), scratch / "original.pth")
        voice = menura.load_voice(scratch / "original.pth", index="none")
        voice.index = torch.randn(400, voice.info.inputs.width)
        yield name, voice, {}
    for number, path in enumerate(given, 1):
        yield f"given_{number}", menura.load_voice(path), {}


@torch.no_grad()
def compare(voice: menura.Voice, path: Path, peer: Peer) -> dict[str, Any]:
    menura.export(voice, path)
    ours, reports, load = menura.load_voice(path), [], torch.nn.Module.load_state_dict

    # Both loaders discard this report, so it has to be caught on its way.
    def load_and_keep_report(*arguments: Any, **options: Any) -> None:
        reports.append(load(*arguments, **options))

    with mock.patch.object(torch.nn.Module, "load_state_dict", load_and_keep_report):
        theirs = open_voice(peer, path)
    features, f0 = ours.index[None, :FRAMES], torch.linspace(110, 330, FRAMES)[None]
    f0[:, 20:26] = 0
    pitch = {"pitch": pitch_bins(f0), "nsff0": f0} if ours.info.inputs.tracker else {}
    with every_draw_at(0.0):
        audio = theirs.infer(features, torch.tensor([FRAMES]), sid=torch.tensor([0]), **pitch)[0][:, 0]
    index = importlib.import_module("faiss").read_index(str(path.with_suffix(".index")))
    (keys,) = reports
    return {
        "missing": keys.missing_keys,
        "unexpected": keys.unexpected_keys,
        "relative_error": relative_error(audio, ours.synthesize(features, f0, noise=0)),
        "index_reads_back": np.array_equal(index.reconstruct_n(0, index.ntotal), voice.index.float()),
    }


def exports(peer: Peer, checkout: Path, voice: list[Path] | None = None) -> None:
    """Open all twelve kinds of RVC export, on synthetic weights, and each --voice with the loader in CHECKOUT.

    Prints the keys that it missed or did not expect, the relative error of its audio against ours with noise off, and
    whether faiss reads the index back. Fails if any is wrong.

    Applio also builds and saves a full-size RefineGAN and MRF HiFi-GAN voice at each rate. `from_applio` has the
    relative errors of what Menura makes of those files: with noise off, with every draw at 1, in a training pass, and
    in the worst discriminator layer. Start Applio once before, since it cannot save without its assets/config.json.
    """
    given, all_right, output = [path.resolve() for path in voice or ()], True, sys.stdout
    enter(checkout.resolve())
    # The peers print, and standard output is for the figures.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        own = applios_voices(Path(scratch)) if peer == Peer.applio else ()
        for name, loaded, errors in itertools.chain(own, voices(Path(scratch), given)):
            found = compare(loaded, Path(scratch, f"{name}.pth"), peer)
            with redirect_stdout(output):
                report(voice=name, **found, from_applio=errors)
            all_right &= found["index_reads_back"] and max([found["relative_error"], *errors.values()]) <= TOLERANCE
            all_right &= not (found["missing"] or found["unexpected"])
    sys.exit(not all_right)
