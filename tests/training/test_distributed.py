"""Several processes under the real torchrun, with gloo on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import menura
from menura import MenuraError
from menura.training.distributed import SINGLE_PROCESS, ProcessGroup
from menura.training.run import Run
from menura.training.step_runner import StepRunner
from support.distributed_worker import CASES, RUNS, exercise
from support.runs import (
    child_environment,
    metrics,
    ready_recipe,
    relative_error,
    same_tensors,
    saved_steps,
    train_arguments,
    wait_for,
    weights,
)

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="gloo cannot be held to loopback there"),
    pytest.mark.usefixtures("shrunk"),
]
TESTS = Path(__file__).parents[1]


def torchrun(processes, arguments, models):
    command = [sys.executable, "-P", TESTS / "support/loopback_torchrun.py", f"--nproc-per-node={processes}"]
    paths = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = child_environment(models) | {"PYTHONPATH": paths}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*command, *arguments], env=environment, cwd=models, **output)


def finished(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


@pytest.fixture(scope="module")
def group_folder(dataset, models, tmp_path_factory):
    """What two ranks of the worker leave."""
    folder = tmp_path_factory.mktemp("ranks")
    finished(torchrun(2, ["-m", "support.distributed_worker", dataset.folder, folder], models))
    return folder


@pytest.fixture(scope="module")
def ranks(group_folder):
    return [torch.load(group_folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_hold_the_same_and_skip_together(case, ranks):
    first, second = (rank[case] for rank in ranks)
    assert same_tensors(first["tensors"], second["tensors"])
    assert first["state"] == second["state"]
    assert first["streak"] == second["streak"] == 1
    assert all(tensor.isfinite().all() for tensor in first["tensors"].values())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_averaged_gradient_is_that_of_the_joined_batch(case, ranks, dataset, host):
    alone, together = exercise(dataset, SINGLE_PROCESS, CASES[case], host)["gradients"], ranks[0][case]["gradients"]
    assert alone.keys() == together.keys()
    for name in alone:
        assert relative_error(together[name], alone[name]) < 2e-3, name


@pytest.mark.slow
def test_a_run_resumes_after_a_rank_is_killed_and_with_another_number_of_ranks(
    group_folder, dataset, models, run, host, tmp_path
):
    chosen, folder = RUNS["quick"], tmp_path / "run"
    command = ["-m", "support.shrinking", *train_arguments(dataset, folder, **chosen)[2:]]
    with torchrun(2, command, models) as launcher:
        wait_for(lambda: any(folder.glob("checkpoints/step-*")), launcher)
        next(rank for rank in psutil.Process(launcher.pid).children() if rank.environ().get("RANK") == "1").kill()
        launcher.communicate(timeout=120)
    assert launcher.returncode != 0
    assert Run.open(folder).finished is None
    step = saved_steps(folder)[-1]
    output = finished(torchrun(2, command, models))
    assert output.count(f"in 2 processes, resuming from step {step}") == 1
    assert torch.equal(weights(folder / "voice.safetensors"), weights(group_folder / "quick/voice.safetensors"))

    path = run(**chosen | {"steps": 44})
    assert host.said("resuming from step 40")
    assert path.parent == folder
    assert Run.open(folder).plan.settings.accumulation == 2
    steps = [row["step"] for row in metrics(path)]
    assert steps == sorted(set(steps))


def test_more_ranks_than_examples_are_refused(host, dataset):
    with pytest.raises(MenuraError, match="2 examples cannot be shared among 3 processes"):
        StepRunner(ready_recipe(host, dataset), ProcessGroup(0, 3))


@pytest.mark.slow
def test_a_flow_voice_and_its_vocoder_train_together_as_they_do_alone(group_folder, run):
    together, alone = (
        menura.load_voice(path).network.field for path in (group_folder / "flow/voice.safetensors", run(**RUNS["flow"]))
    )
    assert relative_error(together.to_output.weight, alone.to_output.weight) < 1e-2
    assert Run.open(group_folder / "flow/vocoder").plan.settings.accumulation == 2
