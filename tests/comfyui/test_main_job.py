"""From recordings to converted speech, through /prompt and the websocket."""

import json
import re

import numpy as np
import pytest
import torch

import menura
from menura.audio.read import read_sound
from menura.evaluation.sources import source_clips
from support.prompts import (
    CONVERT,
    LOAD_AUDIO,
    PREPARE,
    SAVE,
    TRAIN,
    conversion,
    loads,
    main_job,
    node,
    run_folder,
    saved_sounds,
    shortened,
    shortened_sample,
    succeed,
)
from support.sounds import SAMPLE_RECORDINGS, SAMPLE_SOURCE, rms, vowel, write
from support.standins import TINY_ENCODER, save, tiny_rvc_voice

UNRELATED = {"1": node("LoadAudio", audio="speech.ogg"), "2": node("PreviewAudio", audio=["1", 0])}


def alive(comfy):
    """How many encoders and pitch trackers are in the server's memory."""
    prompt = {"1": node("TestCountObjects", classes="WaveformEncoder SalienceTracker")}
    return succeed(comfy, prompt).outputs["1"]["count"][0]


def free(comfy, **buttons):
    comfy.client.post("/free", buttons)
    # The host acts on it between prompts.
    succeed(comfy, UNRELATED)
    succeed(comfy, UNRELATED)


def steps_shown(outcome):
    return [int(found[1]) for _, text in outcome.texts if (found := re.match(r"Training \w+: step (\d+)", text))]


@pytest.mark.parametrize(("recipe", "rate"), [("quick", 24_000), ("rvc", 32_000)])
def test_prepare_train_convert_and_save(recipe, rate, comfy):
    def train_to(steps):
        prompt = main_job(recipe, recipe=recipe, steps=steps, encoder="wav2vec2", pitch="fcpe")
        outcome = succeed(comfy, prompt)
        return outcome, menura.load_voice(run_folder(comfy, recipe) / "voice.safetensors").network.state_dict()

    outcome, early = train_to(2)
    start = "the base menura-base" if recipe == "quick" else "nothing"
    assert re.search(rf"Recipe {recipe} \(small, {rate} Hz\) on cpu, from {start}: about \d+ s", outcome.notices(TRAIN))
    outcome, late = train_to(20)
    assert sum(not torch.equal(early[name], late[name]) for name in early) > 0.9 * len(early)
    for working in (TRAIN, CONVERT):
        assert len({share for key, share in outcome.bars if key == working}) > 1
    assert any(re.match(rf"Training {recipe}: step \d+ of 20, \d+ s left", text) for _, text in outcome.texts)
    (result,), source = saved_sounds(comfy, outcome.outputs), read_sound(comfy.base / "input/speech.ogg")
    assert (result.rate, result.length) == (rate, round(source.length * rate / source.rate))
    assert 0.2 < rms(result.samples) / rms(source.samples) < 2


def test_the_losses_and_balancer_nodes_reach_training(comfy):
    prompt = main_job("balanced", encoder=TINY_ENCODER, steps=3, losses=["7", 0], balancer=["8", 0])
    prompt |= {
        "7": node("MenuraLosses", adversarial=1, tsi=2, critics_from=0),
        "8": node("MenuraBalancer", mode="norm", pareto=True),
    }
    succeed(comfy, prompt)
    row = json.loads((run_folder(comfy, "balanced") / "metrics.jsonl").read_text().splitlines()[1])
    weights = [row[f"weight/{term}"] for term in ("mel", "adversarial", "tsi")]
    assert weights[0] < 45
    assert sum(weights) == pytest.approx(48)


def test_scoring_and_ranking_give_json_a_voice_and_samples(judges, comfy):
    write(comfy.base / "input/others/a.wav", source_clips(())[1].samples[:, :48_000])
    prompt = main_job("ranked", {"save_every": 2, "keep": "none", "sources": "others"}, encoder=TINY_ENCODER, steps=4)
    prompt["7"] = node("MenuraRankCheckpoints", run=[TRAIN, 1], sources="others")
    prompt["8"] = node("MenuraScoreVoice", voice=["7", 0], dataset=[PREPARE, 0], sources="others/a.wav")
    prompt[SAVE]["inputs"]["audio"] = ["7", 1]
    outcome = succeed(comfy, prompt)
    (table,), (scores,) = outcome.outputs["7"]["ranking"], outcome.outputs["8"]["scores"]
    assert sorted(row["step"] for row in table["checkpoints"]) == [2, 4]
    assert scores["likeness"] == pytest.approx(table["checkpoints"][0]["likeness"])
    assert "proxies" in outcome.notices("8")
    assert len(saved_sounds(comfy, outcome.outputs)) == 2


def test_a_run_is_offered_as_a_base_and_fine_tuned(comfy):
    succeed(comfy, main_job("elder", encoder=TINY_ENCODER, steps=2))
    outcome = succeed(comfy, main_job("younger", base="runs/elder", steps=2))
    assert "from the base elder" in outcome.notices(TRAIN)


def test_training_keeps_a_checkpoint_that_its_workflow_names(comfy):
    options, folder = {"save_every": 1, "keep": "none"}, run_folder(comfy, "pinned") / "checkpoints"
    succeed(comfy, main_job("pinned", options, encoder=TINY_ENCODER, steps=2))
    prompt = main_job("pinned", options, encoder=TINY_ENCODER, steps=6)
    # Nothing takes its output, so it never opens the file.
    prompt["9"] = node("MenuraLoadVoice", voice="runs/pinned/checkpoints/step-000000001.safetensors")
    succeed(comfy, prompt)
    assert (folder / "step-000000001.safetensors").is_file()
    assert len(list(folder.glob("step-*"))) <= 4


def test_cancelling_saves_and_queueing_again_resumes(comfy):
    prompt = main_job("cancelled", encoder=TINY_ENCODER, steps=100_000)
    asked = []

    def cancel(text):
        if not asked and re.match(r"Training quick: step \d\d", text):
            asked.append(comfy.client.post("/interrupt"))

    outcome = comfy.client.run(prompt, cancel)
    assert outcome.ending == "interrupted"
    (checkpoint,) = (run_folder(comfy, "cancelled") / "checkpoints").glob("step-*")
    step = int(re.search(r"\d+", checkpoint.name)[0])
    assert step >= steps_shown(outcome)[-1] - 1
    assert f"Stopped and saved at step {step}" in outcome.events["menura.notices"][-1]["text"][-1]

    prompt[TRAIN]["inputs"]["steps"] = step + 3
    outcome = succeed(comfy, prompt)
    assert f"resuming from step {step}" in outcome.notices(TRAIN)
    assert f"is trained: {step + 3} steps" in outcome.notices(TRAIN)


def test_models_stay_between_prompts_until_a_free_button_is_pressed(comfy):
    # With the features that earlier prompts left, no encoder would be loaded.
    free(comfy, free_memory=True)
    prompt = main_job("resident", encoder="wav2vec2", steps=1)
    succeed(comfy, prompt)
    before = loads(comfy)
    succeed(comfy, UNRELATED)
    prompt[CONVERT]["inputs"]["shift"] = 3
    succeed(comfy, prompt)
    succeed(comfy, conversion("runs/resident/voice.safetensors"))
    assert loads(comfy) == before

    for seed, button in enumerate(["unload_models", "free_memory"], 1):
        before = loads(comfy)
        assert alive(comfy)
        free(comfy, **{button: True})
        assert not alive(comfy)
        succeed(comfy, conversion("runs/resident/voice.safetensors", seed=seed))
        assert loads(comfy)[len(before) :] == [
            "the voice voice.safetensors",
            "the scene network",
            "the pitch tracker fcpe",
            "the encoder wav2vec2",
        ]


def test_a_model_that_must_make_room_is_never_left_half_loaded(comfy):
    prompt = main_job("crowded", encoder=TINY_ENCODER, steps=1)
    succeed(comfy, prompt)
    assert set(succeed(comfy, {"1": node("TestAskForAByte")}).outputs["1"]["wholly"]) == {True}
    succeed(comfy, conversion("runs/crowded/voice.safetensors"))


def test_a_changed_recording_is_noticed(comfy):
    folder = shortened_sample(comfy.base / "input/growing", [4, 5])
    prompt = main_job("growing", encoder=TINY_ENCODER, steps=2)
    prompt[PREPARE]["inputs"].update(name="growing", recordings="growing")
    succeed(comfy, prompt)
    succeed(comfy, prompt)
    assert not succeed(comfy, prompt).texts
    shortened(SAMPLE_RECORDINGS / "06.ogg", folder / "04.ogg", 3)
    notices = succeed(comfy, prompt).notices(TRAIN)
    assert "the dataset has changed" in notices
    assert "fine-tuning 'growing'" in notices
    assert (run_folder(comfy, "growing.2") / "voice.safetensors").is_file()


def test_a_replaced_voice_file_is_noticed(comfy):
    path = comfy.base / "models/RVC/Someone/someone.pth"
    prompt = {"1": node("MenuraLoadVoice", voice="Someone\\someone.pth"), "2": node("MenuraVoiceInfo", voice=["1", 0])}
    for speakers in (2, 3):
        save(path, tiny_rvc_voice(speakers=speakers))
        assert f"Speakers: {speakers}" in succeed(comfy, prompt).notices("2")
    listed = comfy.client.get("/object_info/MenuraLoadVoice")["MenuraLoadVoice"]["input"]["required"]["voice"]
    assert "Someone/someone.pth" in listed[1]["options"]
    internal = [name for name in listed[1]["options"] if re.search("checkpoints|encoders|datasets", name)]
    assert all(re.fullmatch(r"runs/[^/]+/checkpoints/step-\d+\.safetensors", name) for name in internal)


def test_audio_in_a_dataset_and_a_stereo_batch_out(comfy):
    write(comfy.base / "input/stereo.wav", np.stack([vowel(1, 44_100), -vowel(1, 44_100)]), 44_100)
    prompt = main_job("from-audio", encoder=TINY_ENCODER, steps=2)
    prompt[LOAD_AUDIO]["inputs"]["audio"] = shortened(SAMPLE_SOURCE, comfy.base / "input/longer.ogg", 6).name
    prompt["7"] = node("LoadAudio", audio="stereo.wav")
    prompt["8"] = node("TestBatchOfTwo", audio=["7", 0])
    prompt[PREPARE] = node("MenuraPrepareDataset", name="from-audio", audio=[LOAD_AUDIO, 0])
    prompt[CONVERT]["inputs"]["audio"] = ["8", 0]
    first, second = saved_sounds(comfy, succeed(comfy, prompt).outputs)
    assert first.samples.shape == second.samples.shape == (2, 44_100)
    assert rms(second.samples) > 0.02
    assert rms(second.samples) < 0.95 * rms(first.samples)


def test_a_downloaded_zip_converts_and_exports(comfy, tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()))
    voice.index = torch.randn(50, 768)
    menura.export(voice, comfy.base / "models/TTS/RVC/Aria.zip")
    prompt = conversion("Aria.zip", {"encoder": "tiny-768"}, pitch="fcpe")
    prompt["7"] = node("MenuraExportVoice", voice=[TRAIN, 0], name="Aria again", format="pth")
    outcome = succeed(comfy, prompt)
    assert "Using the index Aria.index" in outcome.notices(TRAIN)
    assert saved_sounds(comfy, outcome.outputs)[0].rate == 44_100, "The nearest rate that MP3 can hold."
    assert [comfy.client.download("/view", **file)[:2] for file in outcome.outputs["7"]["files"]] == [b"PK", b"Iw"]
    succeed(comfy, conversion("exports/Aria again.pth", {"index": "none"}, pitch="fcpe"))
