"""Everything that a first run on a GPU should find out, in one report."""

import contextlib
import functools
import json
import re
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from menura.audio.sound import Sound
from menura.core.host import Host
from menura.core.local_host import LocalHost
from menura.dataset.alignment import Utterance
from menura.dataset.store import Dataset
from menura.doctor.self_test import converted
from menura.doctor.smoke_test import ENCODER, Fixtures, SmokeTest
from menura.features.phones import START, Phone
from menura.jobs.generate import resynthesize
from menura.pipeline.settings import SpeakSettings
from menura.runtime.prepare import computing
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.registry import FAMILIES
from menura.training.settings import Request
from menura.training.step_runner import StepRunner

SPEECH = Path(__file__).resolve().parents[1] / "tools/sample/synthetic-target"
PRECISIONS = ("fp32", "bf16", "fp16")
# The rest of nine minutes is for starting and for the report.
TOTAL_SECONDS = 510
PHONES = [Phone(name) for name in ("m", "ɑː", "s", "iː")]


class WideProducts(TorchDispatchMode):
    """Sums half-precision products in fp32 and rounds the result, as a GPU does. Most CPUs' own kernels for them
    are many times slower."""

    _NAMES = re.compile(r"conv(olution|olution_backward|[12]d|_transpose[12]d)|linear|matmul|(add)?mm|bmm")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._NAMES.fullmatch(func.overloadpacket.__name__):
            dtype, *others = {value.dtype for value in args if torch.is_tensor(value)}
            if not others and dtype in (torch.bfloat16, torch.float16):
                wide = func(*(value.float() if torch.is_tensor(value) else value for value in args), **kwargs or {})
                return tree_map_only(torch.Tensor, lambda value: value.to(dtype), wide)
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def metered(device: torch.device) -> Iterator[dict[str, Any]]:
    """Filled in at the end. Only CUDA has syncs and memory of its own to count."""
    figures: dict[str, Any] = {"host_syncs": None, "peak_bytes": None}
    if device.type != "cuda":
        yield figures
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield figures
        finally:
            torch.cuda.set_sync_debug_mode("default")
    syncs = [f"{Path(one.filename).name}:{one.lineno}" for one in caught if "synchronizing CUDA" in str(one.message)]
    figures |= {"host_syncs": len(syncs), "synced_at": sorted(set(syncs))}
    figures["peak_bytes"] = torch.cuda.max_memory_reserved(device)


def made_up_alignment(host: Host, dataset: Dataset) -> dict[str, Utterance]:
    phones, found = [START, *PHONES * 4, Phone(".")], {}
    for clip in (clip for recording in dataset.recordings for clip in recording.clips):
        durations = [(clip.frames + place) // len(phones) for place in range(len(phones))]
        found[clip.id] = Utterance(clip.id, "", "", False, phones=phones, durations=durations)
    return found


def result_of(name: str, smoke_test: SmokeTest, host: Host, precision: str) -> Sound:
    """Speaking and resynthesis have no precision setting, so they are put under autocast from outside."""
    if FAMILIES[name].kind == "voice":
        return converted(smoke_test, host, precision)
    model = smoke_test.recipe.result("smoke_test")
    with computing(precision, host.device):
        if name == "tts":
            return model.job("speak")(host, "Made up.", SpeakSettings())
        return resynthesize(host, model, smoke_test.fixtures.source)


def tell(part: str, work: Callable[[], dict[str, Any]]) -> None:
    """A line as soon as it is known, so that a crash or the time limit loses only what follows."""
    try:
        found = work()
    except Exception:  # noqa: BLE001
        found = {"failure": traceback.format_exc(-4)}
    print(json.dumps({"part": part, **found}), flush=True)


def try_recipe(name: str, host: Host, fixtures: Fixtures, toy: bool) -> None:
    own = {"encoder": ENCODER} if FAMILIES[name].kind == "voice" else {}
    size = {"preset": "small", "batch_size": 1} if toy else {"preset": "full"}
    smoke_test = SmokeTest(fixtures, recipe=name, base="none", **size, **own)

    def step(precision: str) -> dict[str, Any]:
        with smoke_test.stepping(host, precision) as runner:
            error = smoke_test.check_step(runner, precision)
            with metered(host.device) as figures:
                runner.run(3, 0.5)
        return {"loss_error": error, **figures}

    def sound(precision: str) -> dict[str, Any]:
        render = functools.partial(result_of, name, smoke_test)
        error = smoke_test.check_sound(host, precision, render)
        with fixtures.hosted(host) as side, metered(host.device) as figures:
            render(side, precision)
        return {"spectrum_error_db": error, **figures}

    for precision in PRECISIONS:
        with WideProducts() if toy and host.device.type == "cpu" and precision != "fp32" else contextlib.nullcontext():
            tell(f"{name} step {precision}", functools.partial(step, precision))
            tell(f"{name} sound {precision}", functools.partial(sound, precision))


def rvc_memory(host: Host, fixtures: Fixtures, toy: bool) -> dict[str, Any]:
    """At the default batch, whole, and as it is split for a small card. The encoder's width hardly counts."""
    size, peaks = {"preset": "small", "batch_size": 2} if toy else {"preset": "full"}, {}
    chosen = Request.of(
        {"recipe": "rvc", "base": "none", "encoder": ENCODER, "pitch": "fcpe", "sample_rate": "40000", **size}
    )
    with fixtures.hosted(host) as side:
        recipe = build_recipe(side, fixtures.dataset, make_plan(side, fixtures.dataset, chosen))
        recipe.load_data(dry_run=False)
        runner, batch = StepRunner(recipe), recipe.settings.batch_size
        for runner.micro_batch in (batch, batch // 2):
            for _ in range(runner.warm_up_steps):
                runner.run(0, 1.0)
            with metered(host.device) as figures:
                runner.run(1, 1.0)
            peaks[runner.micro_batch] = figures["peak_bytes"]
    return {"precision": recipe.settings.precision, "peak_bytes_by_examples_at_once": peaks}


def gpu_recipes(folder: Path, device: str, names: list[str], toy: bool = False) -> None:
    """The parts of `gpu` that try recipes, in a process of their own."""
    fixtures = Fixtures.build(folder)
    host = LocalHost(device, fixtures.models)
    if toy:
        half_second = fixtures.source.samples[:, : fixtures.source.rate // 2]
        fixtures = replace(fixtures, source=replace(fixtures.source, samples=half_second))
    # The aligner and eSpeak NG run before any training, and need not be on this machine.
    with (
        mock.patch("menura.families.tts.recipe.check_installed"),
        mock.patch("menura.families.tts.recipe.align", made_up_alignment),
        mock.patch("menura.families.tts.generate.phones_of", lambda texts: [PHONES * 4 for _ in texts]),
    ):
        for name in names:
            if name == "memory":
                tell("rvc memory", lambda: rvc_memory(host, fixtures, toy))
            else:
                try_recipe(name, host, fixtures, toy)


def run_part(name: str, command: list[Any], seconds: float) -> list[dict[str, Any]]:
    """The JSON lines that it printed, and one more if it crashed or ran out of time."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=output, stderr=errors)
        try:
            failure = process.wait(seconds) and f"It ended with status {process.returncode}."
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
            failure = f"It was stopped after {seconds:.0f} s."
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
        output.seek(0)
        errors.seek(0)
        rows = [{"part": name} | json.loads(line) for line in output if line.startswith("{") and line.endswith("}\n")]
        return rows + ([{"part": name, "failure": f"{failure}\n{errors.read()[-1500:]}"}] if failure else [])


def parts(folder: Path, device: str, peers: list[Any], toy: bool) -> dict[str, tuple[float, list[Any]]]:
    """Each one's weight in sharing out the time, and its arguments to the benchmarks' command."""
    names = [*FAMILIES, "memory"]
    if toy:
        found = {"recipes": (len(names), ["gpu-recipes", folder, device, *names, "--toy"])}
        converting = ["--seconds", 1, "--precision", "fp32", "--rounds", 1]
        training = ["--batch", 1, "--steps", 1, "--rounds", 1]
    else:
        found = {name: (1, ["gpu-recipes", folder / name, device, name]) for name in names}
        converting = ["--precision", "auto", "--precision", "fp16"]
        training = ["--steps", 20]
    return found | {
        "conversion speed": (2.5, ["speed", "convert", SPEECH, *converting, *peers, "--device", device]),
        "training speed": (2.0, ["speed", "train", *training, *peers, "--device", device]),
    }


def gpu(
    report: Path, webui: Path | None = None, applio: Path | None = None, device: str | None = None, toy: bool = False
) -> None:
    """Try every recipe on a card, and time it beside the peers. It needs no network and no model file.

    Each recipe takes a step and makes a sound in fp32, bf16 and fp16, against the CPU's in fp32, with its host syncs
    and peak memory. Then come rvc's memory at its defaults, `speed convert` and `speed train`. Each part has a process
    and a time limit of its own, so one failure does not stop the rest, and all end within nine minutes. REPORT gets the
    JSON. --toy tries the command itself, with the small presets and the shortest inputs.
    """
    started, chosen, rows, peers = time.monotonic(), LocalHost(device).device, [], []
    for flag, checkout in (("--webui", webui), ("--applio", applio)):
        if checkout:
            peers += [flag, checkout]
    card = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type
    findings = {"device": card, "torch": torch.__version__, "toy": toy, "parts": rows}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        waiting = parts(Path(folder), str(chosen), peers, toy)
        for name in list(waiting):
            weight, arguments = waiting.pop(name)
            # Twice its share of what is left, so that a slow part may use what the quick ones will not.
            left = max(TOTAL_SECONDS - (time.monotonic() - started), 0.1)
            share = weight / (weight + sum(other for other, _ in waiting.values()))
            for row in run_part(name, ["-m", "benchmarks", *arguments], left * 2 * share / (1 + share)):
                rows.append(row)
                print(json.dumps(row), flush=True)
            findings["seconds"] = round(time.monotonic() - started)
            report.write_text(json.dumps(findings, indent=1), encoding="utf-8")
    sys.exit(any("failure" in row for row in rows))
