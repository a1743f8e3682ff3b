"""Live conversion. For one core, run it with OMP_NUM_THREADS=1."""

import importlib
import itertools
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch

import menura

from .audio import RATE, joined
from .output import report
from .peers import checkouts
from .peers.checkouts import Peer
from .standins import save_rvc_voice
from .workers import Work, time_in_turn

DEVICE_RATE, MARGIN_SECONDS = 48_000, 0.02
BLOCK_FRAMES, CONTEXT_FRAMES, BLOCKS = 24, 250, 4
# As the peers size them: four frames for the crossfade, and one to search in.
BLOCK_SAMPLES, RENDERED_FRAMES = 160 * BLOCK_FRAMES, BLOCK_FRAMES + 5
WINDOW_SAMPLES = 160 * (CONTEXT_FRAMES + RENDERED_FRAMES)


def load(voice: Path, sources: Path, minutes: int = 10, fbgemm: bool = True) -> None:
    """The share of a core, the time of a step, dropouts and memory, for the SOURCES in a loop at 48 kHz.

    A dropout is a step that would have come too late for the 20 ms that playback keeps in hand, counting from the time
    of the median step. --no-fbgemm runs as on Windows, whose PyTorch has none.
    """
    if not fbgemm:
        torch.backends.quantized.engine = "onednn"
    converter, speech = menura.LiveConverter(menura.load_voice(voice), DEVICE_RATE), joined(sources, DEVICE_RATE)
    whole_blocks = len(speech) // converter.block
    blocks = itertools.cycle(np.split(speech[: whole_blocks * converter.block], whole_blocks))
    spent, memory, before = [], [], time.process_time()
    for _ in range(minutes):
        for block in itertools.islice(blocks, round(60 * DEVICE_RATE / converter.block)):
            started = time.perf_counter()
            converter.process(block)
            spent.append(time.perf_counter() - started)
        memory.append(psutil.Process().memory_info().rss >> 20)
    # The first step warms up.
    steps = np.array(spent[1:])
    report(
        latency=converter.latency,
        load=(time.process_time() - before) / (60 * minutes),
        step_ms=1000 * np.percentile(steps, (50, 99, 100)),
        dropouts=int((steps > np.median(steps) + MARGIN_SECONDS).sum()),
        mib_each_minute=memory,
    )


def our_blocks(folder: Path, speech: np.ndarray) -> Work:
    os.environ["MENURA_MODELS"] = str(folder)
    converter = menura.LiveConverter(menura.load_voice(folder / "voice.pth"), RATE, block=10 * BLOCK_FRAMES)
    converter.process(speech[:WINDOW_SAMPLES])
    return lambda: converter.process(speech[-BLOCKS * BLOCK_SAMPLES :])


def webui_block(folder: Path, hubert: object, window: torch.Tensor) -> Work:
    module, config = importlib.import_module("infer.rtrvc"), checkouts.config_of(Peer.webui)
    with mock.patch.object(module, "load_hubert_model", return_value=hubert):
        engine = module.RVC(0, 0, str(folder / "voice.pth"), str(folder / "voice.index"), 0.5, config)
    engine.model_rmvpe = importlib.import_module("infer.rmvpe").RMVPE(str(folder / "pitch/rmvpe.pt"), False, "cpu")
    return lambda: engine.infer(window, BLOCK_SAMPLES, CONTEXT_FRAMES, RENDERED_FRAMES, "rmvpe")


def applio_block(folder: Path, hubert: object, window: torch.Tensor) -> Work:
    module, frames = importlib.import_module("rvc.realtime.pipeline"), len(window) // 160
    (folder / "rvc/configs").symlink_to(Path("rvc/configs").resolve(), target_is_directory=True)
    os.chdir(folder)
    with mock.patch.object(module, "load_embedding", return_value=hubert):
        engine = module.create_pipeline("voice.pth", "voice.index")
    pitch = torch.zeros(frames + 1, dtype=torch.long), torch.zeros(frames + 1)
    sizes = {"p_len": frames, "skip_head": CONTEXT_FRAMES, "return_length": RENDERED_FRAMES}
    return lambda: engine.voice_conversion(window, *pitch, **sizes, block_size_16k=BLOCK_SAMPLES)


def their_blocks(peer: Peer, checkout: Path, folder: Path, speech: np.ndarray) -> Work:
    checkouts.enter(checkout)
    engine = webui_block if peer == Peer.webui else applio_block
    block = engine(folder, checkouts.hubert_for(peer, folder), torch.from_numpy(speech[:WINDOW_SAMPLES]))
    block()
    return lambda: [block() for _ in range(BLOCKS)]


def rvc(sources: Path, webui: Path | None = None, applio: Path | None = None, rounds: int = 3) -> None:
    """Seconds for a block of 240 ms, here and in the peers' live engines, with the voice of `speed convert`.

    They get 2.5 s of context, and our encoder attends to as much. Their resampling, gate and crossfade are left out,
    and ours are not.
    """
    speech = np.resize(joined(sources), 5 * RATE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_rvc_voice(folder)
        programs = {"menura": partial(our_blocks, folder, speech)}
        for peer, checkout in checkouts.given_peers(webui, applio).items():
            programs[peer] = partial(their_blocks, peer, checkout, folder, speech)
        time_in_turn(programs, rounds, BLOCKS)
