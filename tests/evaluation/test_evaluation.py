"""Scores and rankings."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.level import speech_rms
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.tensor_files import read_tensors, write_tensors
from menura.evaluation.naturalness import NATURALNESS_FILE, Naturalness
from menura.evaluation.scores import ClipScore, Scorer, pause_noise, pitch_error, within_noise
from menura.evaluation.sources import source_clips
from menura.features.speaker import SPEAKER_FILE
from menura.features.words import Transcriber, word_errors, words_of
from menura.jobs.score import ScoreSettings, rank_checkpoints, score_voice
from menura.pipeline.source import analysis_audio
from menura.training.run import Run
from support.runs import metrics
from support.sounds import SAMPLE_RECORDINGS, silence, vowel

CLIPS = source_clips(())[:2]


@pytest.fixture
def spoiled_run(quick_voice_path, tmp_path):
    """Beside the trained step 40: step 41 has noisy weights, and step 42 is cut short."""
    checkpoints = Run.open(shutil.copytree(quick_voice_path.parent, tmp_path / "run")).checkpoints
    tensors, header = read_tensors(checkpoints.path(40))
    chance = torch.Generator().manual_seed(0)
    noisy = {name: value + 0.15 * torch.randn(value.shape, generator=chance) for name, value in tensors.items()}
    write_tensors(checkpoints.path(41), noisy, header | {"step": 41})
    checkpoints.path(42).write_bytes(checkpoints.path(40).read_bytes()[:-9])
    return tmp_path / "run"


def test_words_are_compared_without_case_or_punctuation():
    assert word_errors(words_of("It's well-known, Ann!"), words_of("its well known ann")) == 0
    assert word_errors(words_of("one two three"), words_of("one three four five")) == 3
    assert words_of("你好吗 ok") == ("你", "好", "吗", "ok")


def test_pitch_error_and_pause_noise_on_known_values():
    wanted = torch.tensor([100.0, 100, 0, 100, 100])
    assert pitch_error(wanted, torch.tensor([100, 100 * 2 ** (1 / 12), 300, 0, 200])) == pytest.approx(125, abs=0.01)
    source, result = np.r_[np.zeros(10), np.ones(90)], np.r_[np.full(10, 1e-3), np.ones(90)]
    assert pause_noise(source, result, 1.0) == pytest.approx(-30)


def test_a_steady_lead_is_told_from_noise_however_much_the_clips_differ():
    clips = np.array([0.5, 0.9, 0.7, 0.6, 0.8])
    jitter = np.array([0.02, -0.02, 0.01, -0.01, 0.005])
    assert within_noise(clips + jitter, clips)
    assert not within_noise(clips + jitter + 0.05, clips)
    assert within_noise([1.0], [0.0])


def test_naturalness_equals_its_makers_package_at_any_level(host):
    rate, speech = Naturalness(host), analysis_audio(CLIPS[0])
    noisy = speech + 0.01 * np.random.default_rng(0).standard_normal(len(speech)).astype(np.float32)
    assert [rate(speech), rate(noisy), rate(noisy / 50)] == pytest.approx([4.5174, 2.9402, 2.9402], abs=0.01)
    assert 1 <= rate(silence(1)) <= 5


def test_naturalness_hears_the_whole_of_a_long_clip(host):
    rate, speech = Naturalness(host), np.resize(analysis_audio(CLIPS[0]), 122_880)
    clipped = speech.clip(-0.01, 0.01)
    assert rate(np.r_[speech, clipped]) == pytest.approx((rate(speech) + rate(clipped)) / 2)
    assert rate(clipped) < rate(speech) - 1


def test_the_more_natural_of_two_like_results_ranks_first():
    natural, buzzing, unrated = (ClipScore(CLIPS[0], 0.9, rating, 10, 0, 0, -60).overall for rating in (4, 3, None))
    assert (natural, buzzing, unrated) == pytest.approx((0.85, 0.8, 0.9))


def test_long_sources_are_cut_and_useless_ones_refused():
    assert [clip.length for clip in source_clips([Sound(vowel(60)[None], 16_000)])] == [320_000] * 3
    for samples in (silence(3), vowel(0.5)):
        with pytest.raises(MenuraError, match="Source 1 is silent or under 1 s"):
            source_clips([Sound(samples[None], 16_000)])


@pytest.mark.slow
def test_whisper_transcribes_the_built_in_speech(judges, host):
    heard = Transcriber(host)(analysis_audio(CLIPS[1]))
    assert heard.language == "<|en|>"
    assert word_errors(heard.words, words_of("Could you move the yellow chair a little closer to the window?")) <= 1


@pytest.mark.slow
def test_each_score_notices_its_own_fault(judges, host, dataset, monkeypatch):
    target = read_sound(SAMPLE_RECORDINGS / "20.ogg")
    hiss = 0.02 * np.random.default_rng(0).standard_normal(target.samples.shape).astype(np.float32)
    results = {
        "perfect": SimpleNamespace(sound=target, shift=0),
        "stranger": SimpleNamespace(sound=CLIPS[0], shift=0),
        "off key": SimpleNamespace(sound=target, shift=1),
        "noisy": SimpleNamespace(sound=Sound(target.samples + hiss, target.rate), shift=0),
    }
    monkeypatch.setattr("menura.evaluation.scores.convert", lambda host, name, *_: results[name])
    scorer = Scorer(host, [target], dataset)
    perfect, stranger, off_key, noisy = (scorer(name)[0] for name in results)
    assert (perfect.words_kept, perfect.pitch_error) == (1, 0)
    assert perfect.likeness > 0.85 > 0.7 > stranger.likeness
    assert stranger.words_kept < 0.3
    assert off_key.pitch_error == pytest.approx(100, abs=1)
    assert noisy.pause_noise > perfect.pause_noise + 10
    assert noisy.naturalness < perfect.naturalness - 0.5
    assert perfect.overall > max(stranger.overall, off_key.overall, noisy.overall)


@pytest.mark.slow
def test_a_score_has_spreads_and_says_what_it_is_and_lacks(
    judges, host, dataset, quick_voice_path, without_packaged_weights
):
    voice = menura.load_voice(quick_voice_path)
    scores = json.loads(json.dumps(score_voice(host, voice, dataset, CLIPS, ScoreSettings()), allow_nan=False))
    assert 0 < scores["likeness"]["mean"] < 1
    assert all(
        scores[name]["spread"] > 0 for name in ("likeness", "naturalness", "pitch_error", "pause_noise", "overall")
    )
    assert host.said("proxies")
    without_packaged_weights(NATURALNESS_FILE)
    assert not {"likeness", "naturalness"} & score_voice(host, voice, None, CLIPS[:1], ScoreSettings()).keys()
    assert host.said("Naturalness is not scored. The model file distillmos")
    assert host.said("Likeness is not scored, because it needs the dataset")


@pytest.mark.slow
def test_ranking_gives_the_winner_and_level_matched_samples(judges, host, dataset, spoiled_run):
    ranking = rank_checkpoints(host, dataset, spoiled_run, CLIPS[:1], ScoreSettings())
    assert ranking.table["ranked_by"] == "overall"
    assert [row["step"] for row in ranking.table["checkpoints"]] == [40, 41]
    assert host.said("step-000000042.safetensors is damaged")
    assert menura.load_voice(ranking.winner).info.name == "run, step 40"
    first, second = (speech_rms(sample.mono(), sample.rate) for sample in ranking.samples)
    assert first == pytest.approx(second, rel=1e-3)
    assert json.loads((spoiled_run / "ranking/ranking.json").read_text()) == ranking.table


def test_without_the_speaker_encoder_ranking_goes_by_held_out_error_and_says_so(
    host, dataset, spoiled_run, without_packaged_weights
):
    without_packaged_weights(SPEAKER_FILE)
    checkpoints = Run.open(spoiled_run).checkpoints
    tensors, header = read_tensors(checkpoints.path(40))
    write_tensors(checkpoints.path(39), tensors, header | {"step": 39})
    ranking = rank_checkpoints(host, dataset, spoiled_run, (), ScoreSettings())
    best, twin, worst = ranking.table["checkpoints"]
    assert (best["step"], twin["step"], worst["step"]) == (40, 39, 41)
    assert twin["within_noise_of_first"]
    assert best["held_out_error"]["mean"] == pytest.approx(metrics(spoiled_run / "voice")[-1]["val/loss"])
    assert host.said("by held-out mel error alone")
    assert host.said("Its lead over step 39")
    winner, last = (menura.load_voice(path) for path in (ranking.winner, spoiled_run / "voice.safetensors"))
    assert torch.equal(winner.network.to_envelopes.weight, last.network.to_envelopes.weight)


@pytest.mark.slow
def test_patience_goes_by_the_same_score_as_the_ranking(judges, host, dataset, run):
    path = run(patience=2, sources=CLIPS[:1])
    (row,) = rank_checkpoints(host, dataset, path.parent, CLIPS[:1], ScoreSettings()).table["checkpoints"]
    assert metrics(path)[-1]["val/score"] == pytest.approx(row["overall"]["mean"])
