"""Several processes under the real torchrun, with gloo on loopback."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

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
def group_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def killed(group_folder, dataset, models):
    """A command that lost its second rank, and the state in which it left its run."""
    folder = group_folder / "killed"
    arguments = train_arguments(dataset, folder, **RUNS["quick"])[2:]
    with torchrun(2, ["-m", "support.shrinking", *arguments], models) as launcher:
        wait_for(lambda: any(folder.glob("checkpoints/step-*")), launcher)
        next(rank for rank in psutil.Process(launcher.pid).children() if rank.environ().get("RANK") == "1").kill()
        launcher.communicate(timeout=120)
    state = {"status": launcher.returncode, "finished": Run.open(folder).finished, "step": saved_steps(folder)[-1]}
    return SimpleNamespace(folder=folder, arguments=arguments, **state)


@pytest.fixture(scope="module")
def group_output(group_folder, killed, dataset, models):
    """Two ranks of the worker fill the folder. Starting them takes long, so they also run the killed command again."""
    arguments = ["-m", "support.distributed_worker", dataset.folder, group_folder, *killed.arguments]
    return finished(torchrun(2, arguments, models))


@pytest.fixture(scope="module")
def ranks(group_folder, group_output):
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
    killed, group_output, group_folder, run, host
):
    folder = killed.folder
    assert killed.status != 0
    assert killed.finished is None
    assert group_output.count(f"in 2 processes, resuming from step {killed.step}") == 1
    assert torch.equal(weights(folder / "voice.safetensors"), weights(group_folder / "quick/voice.safetensors"))

    path = run(folder, **RUNS["quick"] | {"steps": 28})
    assert host.said("resuming from step 24")
    assert path.parent == folder
    assert Run.open(folder).plan.settings.accumulation == 2
    steps = [row["step"] for row in metrics(path)]
    assert steps == sorted(set(steps))


def test_more_ranks_than_examples_are_refused(host, dataset):
    with pytest.raises(MenuraError, match="2 examples cannot be shared among 3 processes"):
        StepRunner(ready_recipe(host, dataset), ProcessGroup(0, 3))


@pytest.mark.slow
def test_a_flow_voice_and_its_vocoder_train_together_as_they_do_alone(group_folder, group_output, run):
    together, alone = (
        menura.load_voice(path).network.field for path in (group_folder / "flow/voice.safetensors", run(**RUNS["flow"]))
    )
    assert relative_error(together.to_output.weight, alone.to_output.weight) < 1e-2
    assert Run.open(group_folder / "flow/vocoder").plan.settings.accumulation == 2
