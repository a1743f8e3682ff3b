"""Where music may lie under a voice, or a voice under music. A separator settles what the scene network doubts.
All flags are [frames]."""

import numpy as np

from .cleaning import is_echoing, is_noisy
from .frames import SCORE_RATE, Flags, Scores, moving_mean, runs, widened
from .timeline import MUSIC, background, bridged, lasting

# To separate needlessly costs only time, and to miss music loses it, so these are lower than a dataset's chances.
_LIKELY_MUSIC, _MAYBE_MUSIC = 0.3, 0.1
_LEAST_SECONDS = 1.5
# Music that is found before and after so long a stretch goes on through it, however the voice hides it.
_HIDDEN_SECONDS = 10
_EDGE_FRAMES = SCORE_RATE

# Faint music is sure in no frame, but a little likely in all. This is its mean log-odds over some seconds of speech.
_FAINT_ODDS = -2.5
_FAINT_FRAMES, _LEAST_FAINT_FRAMES = 8 * SCORE_RATE, 3 * SCORE_RATE
# An echo holds the voice's pitch as a note would, which raises those odds by so much.
_ECHO_ODDS = 1.3
# In a pause it is plain.
_PLAIN_MUSIC, _PAUSE_SECONDS, _BETWEEN_PAUSES_SECONDS = 0.8, 0.4, 15

# A jingle is too short for either, so it must be loud, against the voice's power, and likely at once.
_LIKELY_JINGLE, _MAYBE_JINGLE = 0.5, 0.3
_JINGLE_FRAMES = 15
_FAINTEST, _AUDIBLE, _LOUD = 10 ** (-35 / 10), 10 ** (-22 / 10), 10 ** (-12 / 10)

_MAYBE_VOICE = 0.4
_WORD_FRAMES = SCORE_RATE // 2
# A separated voice under this fraction of the mixture's power is only what leaks from the music; more may for a moment.
_LEAK, _BRIEF_LEAK = 10 ** (-25 / 10), 10 ** (-18 / 10)


def frames_with_music(scores: Scores, converted: Flags) -> Flags:
    """The converted frames to separate: also the pauses and the edges, or the music would drop out there."""
    found = lasting(bridged((scores.music > _LIKELY_MUSIC) & scores.voice, 1), _LEAST_SECONDS)
    for run in runs(scores.music > _MAYBE_MUSIC):
        found[run] = found[run].any()
    found |= _jingles(scores, _LIKELY_JINGLE)
    # A room's hum may be as likely as faint music under the voice, but is not plainly music anywhere.
    faint, in_pauses = _faint_music(scores), _music_in_pauses(scores)
    for run in runs(widened(faint, _EDGE_FRAMES)):
        found[run] |= faint[run] & (found[run] | in_pauses[run]).any()
    found |= bridged(in_pauses, _BETWEEN_PAUSES_SECONDS) & scores.voice
    return widened(bridged(found, _HIDDEN_SECONDS), _EDGE_FRAMES) & converted


def maybe_music(scores: Scores) -> Flags:
    """What is too doubtful to separate, but may be music. That includes any loud sound in a short pause."""
    is_sound = _louder_than(scores, _LOUD) & (scores.values[:, 0] < 0.5) & ~is_noisy(scores) & ~is_echoing(scores)
    sounds = lasting(is_sound, _JINGLE_FRAMES / SCORE_RATE) & (background(scores) != MUSIC)
    return _faint_music(scores) | _jingles(scores, _MAYBE_JINGLE) | sounds


def _faint_music(scores: Scores) -> Flags:
    """Not in strong noise, which would drown it."""
    found, spoken = np.zeros(len(scores), bool), np.flatnonzero(bridged(scores.voice, 1) & ~is_noisy(scores))
    if len(spoken) >= _LEAST_FAINT_FRAMES:
        # At most even, or plain music nearby would count for all the speech around it.
        chance = scores.values[spoken, 2].clip(1e-4, 0.5)
        odds = np.log(chance / (1 - chance)) - _ECHO_ODDS * is_echoing(scores)[spoken]
        found[spoken] = moving_mean(odds, _FAINT_FRAMES) > _FAINT_ODDS
    return found


def _music_in_pauses(scores: Scores) -> Flags:
    """Music that is faint enough for the voice to hide it, and so may go on under that. A loud intro would not."""
    is_faint = _louder_than(scores, _FAINTEST, _WORD_FRAMES) & ~_louder_than(scores, _LOUD, _WORD_FRAMES)
    is_music = (scores.values[:, 2] > _PLAIN_MUSIC) & ~scores.voice & ~is_echoing(scores)
    return lasting(is_music & is_faint, _PAUSE_SECONDS)


def _jingles(scores: Scores, least_chance: float) -> Flags:
    """Not beside music that plays alone, which the network hears in the frames around it."""
    chance = moving_mean(scores.values[:, 2] * _louder_than(scores, _AUDIBLE), _JINGLE_FRAMES)
    is_plain = ~is_noisy(scores) & ~is_echoing(scores) & ~widened(background(scores) == MUSIC, _EDGE_FRAMES)
    return (chance > least_chance) & is_plain


def _louder_than(scores: Scores, fraction: float, frames: int = 1) -> Flags:
    """Than a `fraction` of the voice's power, in the mean over so many `frames`."""
    level = scores.power[scores.voice].mean() if scores.voice.any() else np.inf
    return moving_mean(scores.power, frames) > fraction * level


def maybe_voice(scores: Scores) -> Flags:
    """What passes for music alone, but may have a voice in it: where that is a little likely, or beside one that has
    the same music under it."""
    is_music = background(scores) == MUSIC
    doubtful = moving_mean(scores.values[:, 0] * is_music, _WORD_FRAMES) > _MAYBE_VOICE
    under_music = lasting(scores.voice & (scores.music > 0.9), _WORD_FRAMES / SCORE_RATE)
    return widened(doubtful | under_music, 2 * _EDGE_FRAMES) & is_music


def after_separating(mixed: Scores, rest: Scores, converted: Flags, separated: Flags) -> Flags:
    """What to convert, now that the `rest` has lost its music in the `separated` frames. A voice that was buried is
    clear there, and of an instrument that passed for one next to nothing is left."""
    left = moving_mean(rest.power, _WORD_FRAMES) / moving_mean(mixed.power, _WORD_FRAMES).clip(1e-20)
    voice = widened(rest.voice & (left > _LEAK), _WORD_FRAMES // 2)
    is_music = bridged((left < _LEAK) & separated, 0.6) & (left < _BRIEF_LEAK) & ~voice
    return (converted | (voice & separated)) & ~lasting(is_music, 1)
