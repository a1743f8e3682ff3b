"""A run against kills, full disks, damaged files and divergence."""

import os
import random
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch

from menura import MenuraError
from menura.families.quick.recipe import QuickRecipe
from support.prompts import shortened
from support.runs import (
    EVERY_STATE,
    child_environment,
    locked_by_another_process,
    metrics,
    newest,
    same_tensors,
    saved_steps,
    throw,
    train_arguments,
    wait_for,
    weights,
)
from support.sounds import SAMPLE_SOURCE
from support.standins import snapshot

KILLS = int(os.environ.get("MENURA_TEST_KILLS", "2"))


@pytest.fixture
def one_thread():
    """As the child processes have, so that this one rounds as they do."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_like_an_undisturbed_one(dataset, models, run, one_thread, tmp_path):
    """Every other kill comes while a checkpoint is being written."""
    chosen, folder = EVERY_STATE | {"steps": 8 * KILLS, "save_every": 2}, tmp_path / "killed"

    source = shortened(SAMPLE_SOURCE, tmp_path / "source.wav", 1)

    def start():
        command = [sys.executable, *train_arguments(dataset, folder, sources=source, **chosen)]
        return subprocess.Popen(command, env=child_environment(models), cwd=tmp_path)

    def drafts():
        return set(folder.glob("checkpoints/.*.partial"))

    def newer_than(step):
        return any(int(path.stem[5:]) > step for path in folder.glob("checkpoints/step-*"))

    def stop_inside_a_save(process):
        while True:
            wait_for(drafts, process, pause=0.001)
            psutil.Process(process.pid).suspend()
            time.sleep(0.05)
            if drafts():
                return
            psutil.Process(process.pid).resume()

    chance, step, inside_a_save = random.Random(0), 0, 0
    run("undisturbed", **chosen)
    for kill in range(KILLS):
        with start() as process:
            began = time.monotonic()
            wait_for(lambda step=step: newer_than(step), process)
            if kill % 2:
                stop_inside_a_save(process)
            else:
                time.sleep(chance.uniform(0, 0.05) * (time.monotonic() - began))
            process.kill()
        assert process.returncode != 0
        step, inside_a_save = saved_steps(folder)[-1], inside_a_save + bool(drafts())
    run("killed", **chosen)
    print(f"{inside_a_save} of {KILLS} kills left a checkpoint half written")
    assert inside_a_save
    assert not drafts()
    paths = [place / "voice.safetensors" for place in (folder, tmp_path / "undisturbed")]
    assert torch.equal(*map(weights, paths))
    assert same_tensors(newest(folder).tensors, newest(tmp_path / "undisturbed").tensors)
    killed, whole = ([{**row, "seconds": 0} for row in metrics(path)] for path in paths)
    assert killed == whole


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
# TensorBoard's thread meets the limit too.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_keeps_the_last_good_checkpoint(run, host, tmp_path):
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    run()
    before, limits = snapshot(tmp_path / "run/checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(next(iter(before.values()))) // 2, limits[1]))
    try:
        with pytest.raises(MenuraError, match=r"Could not write .*step-000000006.*disk has room"):
            run(steps=6)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(tmp_path / "run/checkpoints") == before
    assert [row["step"] for row in metrics(run(steps=6))] == [0, 4, 6]


@pytest.mark.usefixtures("shrunk")
def test_a_damaged_checkpoint_is_passed_over_aloud_but_never_to_step_zero(run, host, tmp_path):
    run(steps=6, save_every=2)
    *_, last = sorted((tmp_path / "run/checkpoints").iterdir())
    last.write_bytes(last.read_bytes()[:-100])
    steps = [row["step"] for row in metrics(run(steps=8))]
    assert host.said(f"{last.name} is damaged")
    assert host.said("resuming from step 4")
    assert steps == sorted(steps)
    assert last.with_suffix(".damaged").is_file()
    for path in last.parent.iterdir():
        path.write_bytes(b"")
    with pytest.raises(MenuraError, match="Every checkpoint"):
        run(steps=10)


def spoil(monkeypatch, is_spoiled):
    draw = QuickRecipe.draw_batch

    def draw_batch(recipe, step):
        batch = draw(recipe, step)
        return replace(batch, audio=batch.audio * torch.nan) if is_spoiled(step.number) else batch

    monkeypatch.setattr(QuickRecipe, "draw_batch", draw_batch)


@pytest.mark.usefixtures("shrunk")
def test_one_bad_step_is_skipped_aloud(run, host, monkeypatch):
    spoil(monkeypatch, lambda number: number == 2)
    path = run()
    assert host.said("an update was not finite and was skipped")
    assert metrics(path)[-1]["skipped/generator"] == 1
    assert newest(path.parent).tensors["optimizers/generator/0/step"] == 3


@pytest.mark.usefixtures("shrunk")
def test_a_streak_of_bad_steps_goes_back_once_and_can_recover(run, host, monkeypatch):
    run()
    spoil(monkeypatch, lambda number: number >= 4 and not host.said("Going back"))
    path = run(steps=30)
    assert host.said("diverged by step 25")
    assert host.said("Going back to step 4, to try other examples")
    assert not any("skipped/generator" in row for row in metrics(path))
    assert newest(path.parent).state["reshuffles"] == 1


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize("save_every", [0, 1])
def test_a_streak_that_comes_again_stops_with_advice(save_every, run, host, tmp_path, monkeypatch):
    run()
    spoil(monkeypatch, lambda number: number >= 4)
    with pytest.raises(MenuraError, match=r"back at its checkpoint of step 4\. Lower 'learning_rate'"):
        run(steps=30, save_every=save_every)
    assert saved_steps(tmp_path / "run") == [4]
    assert [row["step"] for row in metrics(tmp_path / "run/voice.safetensors")] == [0, 4]


@pytest.mark.usefixtures("shrunk")
def test_weights_that_blow_up_are_never_saved(run, tmp_path, monkeypatch):
    run()
    before = snapshot(tmp_path / "run/checkpoints")
    monkeypatch.setattr("menura.training.step_runner.lr_factor", lambda share: 1e30 if share < 0.9 else 1)
    with pytest.raises(MenuraError, match=r"diverged.*learning_rate"):
        run(steps=8, save_every=1)
    assert snapshot(tmp_path / "run/checkpoints") == before


@pytest.mark.usefixtures("shrunk")
def test_running_out_of_memory_for_good_saves_and_advises(run, tmp_path, monkeypatch):
    # As Apple's GPUs report it.
    spoil(monkeypatch, lambda number: number == 3 and throw(RuntimeError("MPS backend out of memory")))
    with pytest.raises(MenuraError, match=r"ran out of memory.*run again to resume"):
        run()
    assert saved_steps(tmp_path / "run") == [3]


@pytest.mark.usefixtures("shrunk")
def test_two_processes_cannot_write_one_run(run, tmp_path):
    with locked_by_another_process(tmp_path / "run"), pytest.raises(MenuraError, match="Another process is writing"):
        run()
