"""A whole RVC conversion, in Menura and in the peers' own pipelines."""

import importlib
import itertools
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import menura
from menura.audio.sound import Sound
from menura.core.local_host import LocalHost
from menura.pipeline.convert import convert as convert_sound
from menura.pipeline.settings import ConvertSettings

from ..audio import RATE, joined
from ..peers import checkouts
from ..peers.checkouts import Peer
from ..standins import save_rvc_voice
from ..workers import Work, time_in_turn

VOICE_RATE = 40_000
RETRIEVAL, LOUDNESS_MIX, PROTECT = 0.5, 0.25, 0.33


def warmed_up(converter: Callable[[np.ndarray], object], speech: np.ndarray) -> Work:
    converter(speech[:RATE])
    # As users do, who never bring the same length twice.
    lengths = itertools.count(len(speech), -RATE // 20)
    return lambda: converter(speech[: next(lengths)])


def ours(path: Path, models: Path | None, speech: np.ndarray, device: str, precision: str) -> Work:
    host, voice = LocalHost(device, models), menura.load_voice(path)
    settings = ConvertSettings(
        retrieval=RETRIEVAL,
        follow_loudness=1 - LOUDNESS_MIX,
        protect=1 - PROTECT,
        precision=None if precision == "auto" else precision,
    )

    def converter(audio: np.ndarray) -> np.ndarray:
        host.cache.clear()
        return convert_sound(host, voice, Sound(audio[None], RATE), settings).sound.samples[0]

    return warmed_up(converter, speech)


def theirs(peer: Peer, checkout: Path, folder: Path, speech: np.ndarray, device: str) -> Work:
    checkouts.enter(checkout)
    hubert = checkouts.hubert_for(peer, folder, device)
    network = checkouts.open_voice(peer, folder / "voice.pth", device)
    module = importlib.import_module("infer.vc.pipeline" if peer == Peer.webui else "rvc.infer.pipeline")
    pipeline = module.Pipeline(VOICE_RATE, checkouts.config_of(peer, device))
    search = ("rmvpe", str(folder / "voice.index"), RETRIEVAL)
    os.chdir(folder)
    if peer == Peer.webui:
        os.environ["rmvpe_root"] = str(folder / "pitch")  # noqa: SIM112
        rest: tuple = ([0, 0, 0], 0, *search, 1, VOICE_RATE, 0, LOUDNESS_MIX, "v2", PROTECT)
    else:
        rest = (0, *search, True, LOUDNESS_MIX, "v2", PROTECT, False, 1.0, False, 155.0)
    return warmed_up(lambda audio: pipeline.pipeline(hubert, network, 0, audio, *rest), speech)


def convert(
    sources: Path,
    webui: Path | None = None,
    applio: Path | None = None,
    quick: Path | None = None,
    seconds: int = 60,
    rounds: int = 3,
    device: str = "cpu",
    precision: list[str] | None = None,
) -> None:
    """Seconds to convert the joined SOURCES with an RVC voice, here and in the peers' checkouts.

    All get RVC v2 at 40 kHz, HuBERT, RMVPE and an index of 30,000 vectors, on the tests' synthetic weights. Each runs
    at its defaults: on a GPU, Applio in fp32 and the others in fp16. Each has a process of its own, loads its models
    and warms up; then they take turns, with a new length each round. --quick also times that voice.
    """
    speech = np.resize(joined(sources), seconds * RATE)
    usual = ["auto", "bf16"] if device == "cpu" else ["auto"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, programs = Path(scratch), {}
        save_rvc_voice(folder)
        for name in precision or usual:
            programs[f"menura {name}"] = partial(ours, folder / "voice.pth", folder, speech, device, name)
        if quick:
            programs["quick"] = partial(ours, quick, None, speech, device, "auto")
        for peer, checkout in checkouts.given_peers(webui, applio).items():
            programs[peer] = partial(theirs, peer, checkout, folder, speech, device)
        time_in_turn(programs, rounds)
