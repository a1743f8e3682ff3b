"""When each word of a transcript is spoken, from the letters that wav2vec 2.0's CTC head predicts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..audio.sound import Samples
from ..core.host import Host
from ..core.tensor_files import read_checkpoint
from .content import ContentEncoder
from .encoder_files import default_stream, locate_encoder
from .phone_times import best_path
from .streams import CONTENT_STRIDE

_MODEL = "wav2vec2"
# Its outputs in order: CTC's blank, three that are never used, the gap between words, and the letters.
_ALPHABET = "____|ETAONIHSRDLUMWCFGYPBVK'XJQZ"
_BLANK, _GAP, _WILDCARD = 0, _ALPHABET.index("|"), len(_ALPHABET)
# Numbers and symbols are wildcards, with this cost for each frame so that they take as few as they can.
_WILDCARD_COST = 0.3
# So that one doubtful letter does not reject a short word.
_FREE_LETTERS = 4


class LetterScores:
    """Each of several [samples] to log probabilities, [samples // 320, 32]."""

    def __init__(self, host: Host) -> None:
        self._files = locate_encoder(host, _MODEL)
        self._encoder = ContentEncoder(host, replace(default_stream(host, _MODEL), layer=self._files.layers))
        self._head: tuple[Tensor, Tensor] | None = None
        self.cache_name = self._encoder.cache_name.replace("content", "letters")

    def each_of(self, clips: Iterable[Samples]) -> list[Tensor]:
        if self._head is None:
            stored = read_checkpoint(self._files.weights)
            self._head = stored["lm_head.weight"].float(), stored["lm_head.bias"].float()
        weight, bias = self._head
        return [(hidden @ weight.T + bias).log_softmax(-1).half() for hidden in self._encoder.each_of(list(clips))]


@dataclass(frozen=True)
class WordTimes:
    """`spans` [words, 2] are frames. `misfit` is how much less likely the transcript is than the best path,
    in nats for each letter."""

    spans: np.ndarray
    misfit: float


def _labels(word: str) -> list[int]:
    letters = unicodedata.normalize("NFKD", word.upper()).encode("ascii", "ignore").decode().strip("\"'")
    if not re.fullmatch(r"[A-Z][A-Z'.-]*", letters):
        return [_WILDCARD]
    return [_GAP if letter in ".-" else _ALPHABET.index(letter) for letter in letters.rstrip(".-")]


def time_words(scores: np.ndarray, words: Sequence[str]) -> WordTimes | None:
    """CTC forced alignment. None if there are more letters than could be spoken in the time."""
    labelled = [(label, number) for number, word in enumerate(words) for label in [*_labels(word), _GAP]]
    labels, owners = np.array(labelled).T
    states = np.full(2 * len(labels) + 1, _BLANK)
    states[1::2] = labels
    optional = states == _BLANK
    optional[2:-1:2] = labels[1:] != labels[:-1]
    best = scores.max(1, keepdims=True)
    shortfall = np.hstack([scores - best, np.full_like(best, -_WILDCARD_COST)])
    # The model often leaves out the last gap, and a hyphen's.
    shortfall[:, _GAP] = np.maximum(shortfall[:, _GAP], shortfall[:, _BLANK] - 1)
    path = best_path(shortfall[:, states], optional)
    if path is None:
        return None
    frames = np.flatnonzero(~np.isin(states[path], (_BLANK, _GAP)))
    word_of_frame = owners[path[frames] // 2]
    first, last = (np.searchsorted(word_of_frame, np.arange(len(words)), side) for side in ("left", "right"))
    cost = -shortfall[np.arange(len(path)), states[path]][states[path] != _WILDCARD].sum()
    spans = CONTENT_STRIDE * np.stack([frames[first], frames[last - 1] + 1], axis=1)
    return WordTimes(spans, float(cost / (len(labels) + _FREE_LETTERS)))
