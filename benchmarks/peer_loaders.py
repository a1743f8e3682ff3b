"""Do RVC WebUI's and Applio's own loaders open our exports, and render the same audio?

usage: python benchmarks/peer_loaders.py webui|applio CHECKOUT [VOICE]...

Exports all twelve kinds of RVC voice (with the tests' synthetic weights) and each VOICE, and opens each
export with the loader in CHECKOUT, a copy of that program that you supply. Prints one JSON object per
voice: the keys that the loader missed or did not expect, the relative error of its audio against ours
with noise off, and whether faiss reads the index back from its file. Exits with 1 if any is wrong.
"""

import importlib.util
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

import menura
from menura.core.devices import fastest_precision
from menura.nn.attention import pitch_bins

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.reference import relative_error, rvc_voice

FRAMES = 50
TOLERANCE = 1e-4
# The peers import these at the top of their loaders' files, but loading a voice uses none of them.
UNUSED_PACKAGES = ("ffmpeg", "noisereduce", "parselmouth", "pedalboard", "torchcrepe", "wget")
# What both choose for themselves in fp32.
CONFIG = SimpleNamespace(device="cpu", is_half=False, x_pad=1, x_query=6, x_center=38, x_max=41)
# What RVC WebUI changes in fp16.
HALF = {"is_half": True, "x_pad": 3, "x_query": 10, "x_center": 60, "x_max": 65}


def is_half_on(device: str) -> bool:
    return fastest_precision(torch.device(device)) != "fp32" and device.startswith("cuda")


def open_in_webui(path: Path) -> torch.nn.Module:
    os.environ.update(weight_root=str(path.parent), index_root=str(path.parent), outside_index_root=str(path.parent))
    loader = importlib.import_module("infer.vc.modules").VC(CONFIG)
    loader.get_vc(path.name)
    return loader.net_g


def open_in_applio(path: Path) -> torch.nn.Module:
    loader = importlib.import_module("rvc.infer.infer").VoiceConverter()
    loader.load_model(str(path))
    loader.setup_network()
    return loader.net_g


def voices(scratch: Path, given: list[Path]) -> Iterator[tuple[str, menura.Voice]]:
    for parts in itertools.product(("v1", "v2"), ("32k", "40k", "48k"), ("f0", "nof0")):
        name = "_".join(parts)
        torch.save(rvc_voice(f"synth_{name}"), scratch / "original.pth")
        voice = menura.load_voice(scratch / "original.pth", index="none")
        voice.index = torch.randn(400, voice.info.inputs.width)
        yield name, voice
    for number, path in enumerate(given, 1):
        yield f"given_{number}", menura.load_voice(path)


@torch.no_grad()
def compare(voice: menura.Voice, path: Path, open_in_peer: Callable[[Path], Any]) -> dict[str, Any]:
    menura.export(voice, path)
    ours, reports, load = menura.load_voice(path), [], torch.nn.Module.load_state_dict

    # Both loaders discard this report, so it has to be caught on its way.
    def load_and_keep_report(*arguments: Any, **options: Any) -> None:
        reports.append(load(*arguments, **options))

    with mock.patch.object(torch.nn.Module, "load_state_dict", load_and_keep_report):
        theirs = open_in_peer(path)
    features, f0 = ours.index[None, :FRAMES], torch.linspace(110, 330, FRAMES)[None]
    f0[:, 20:26] = 0
    pitch = {"pitch": pitch_bins(f0), "nsff0": f0} if ours.info.inputs.tracker else {}
    with mock.patch("torch.randn_like", torch.zeros_like):
        audio = theirs.infer(features, torch.tensor([FRAMES]), sid=torch.tensor([0]), **pitch)[0][:, 0]
    index = importlib.import_module("faiss").read_index(str(path.with_suffix(".index")))
    (report,) = reports
    return {
        "missing": report.missing_keys,
        "unexpected": report.unexpected_keys,
        "relative_error": relative_error(audio, ours.synthesize(features, f0, noise=0)),
        "index_reads_back": np.array_equal(index.reconstruct_n(0, index.ntotal), voice.index.float()),
    }


def enter(checkout: Path) -> None:
    for package in UNUSED_PACKAGES:
        if importlib.util.find_spec(package) is None:
            sys.modules[package] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec(package, None))
    sys.path.insert(0, str(checkout))
    os.chdir(checkout)


def main(peer: str, checkout: Path, given: list[Path]) -> bool:
    enter(checkout)
    all_right = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, voice in voices(Path(scratch), given):
            found = compare(voice, Path(scratch, f"{name}.pth"), open_in_webui if peer == "webui" else open_in_applio)
            print(json.dumps({"voice": name, **found}), flush=True)
            all_right &= found["index_reads_back"] and found["relative_error"] <= TOLERANCE
            all_right &= not (found["missing"] or found["unexpected"])
    return all_right


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("webui", "applio"):
        sys.exit(__doc__)
    sys.exit(not main(sys.argv[1], Path(sys.argv[2]).resolve(), [Path(path).resolve() for path in sys.argv[3:]]))
