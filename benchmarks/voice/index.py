"""Whether a voice's recordings can be read back from its retrieval index."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from menura.audio.read import read_sound
from menura.core.errors import require
from menura.core.local_host import LocalHost
from menura.features.content import ContentEncoder
from menura.features.encoder_files import default_stream, locate_encoder
from menura.pipeline.source import analysis_audio
from menura.voices.pooling import pooled

from ..output import report

LETTERS = "____ ETAONIHSRDLUMWCFGYPBVK'XJQZ"
ROWS_AT_ONCE = 500
# A centre stands for several frames, so it may have to be held.
REPEATS = (1, 2, 3)


def chained(vectors: torch.Tensor) -> torch.Tensor:
    units = torch.nn.functional.normalize(vectors - vectors.mean(0), dim=1)
    closeness, order = units @ units.T, [0]
    for _ in vectors[1:]:
        closeness[:, order[-1]] = -2
        order.append(int(closeness[order[-1]].argmax()))
    return vectors[order]


def read_aloud(model: Any, layer: int, vectors: torch.Tensor) -> list[str]:
    text = ""
    for part in vectors.split(ROWS_AT_ONCE):
        hidden = part[None]
        for block in model.wav2vec2.encoder.layers[layer:]:
            hidden = block(hidden)
            hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        letters = model.lm_head(hidden)[0].argmax(-1).unique_consecutive()
        text += "".join(LETTERS[letter] for letter in letters.tolist()) + " "
    return text.replace("_", "").split()


def recovered(spoken: list[str], found: list[str]) -> tuple[float, float]:
    words, pairs = {word for word in spoken if len(word) >= 4}, set(pairwise(spoken))
    return len(words & set(found)) / len(words), len(pairs & set(pairwise(found))) / len(pairs)


@torch.no_grad()
def index(clips: list[Path]) -> None:
    """Try to read the words of one person's English CLIPS from a retrieval index.

    Their content is stored in three ways, and each goes through the rest of wav2vec 2.0 and its letters: in the order
    stored, and chained from each vector to its nearest unused one, forwards and backwards. Prints how many of the
    words of four letters or more, and of the pairs of words, come back in the best attempt.
    """
    host = LocalHost("cpu")
    stream, folder = default_stream(host, "wav2vec2"), locate_encoder(host, "wav2vec2").weights.parent
    model, encoder = require("transformers").Wav2Vec2ForCTC.from_pretrained(folder).eval(), ContentEncoder(host, stream)
    contents = [encoder.each_of([analysis_audio(read_sound(path))])[0].float() for path in clips]
    spoken = [word for content in contents for word in read_aloud(model, stream.layer, content)]
    frames = torch.cat(contents)
    mean, deviation = frames.mean(0), frames.std(0)
    indexes = {
        "frames in spoken order": frames,
        "frames, shuffled": frames[torch.randperm(len(frames), generator=torch.Generator().manual_seed(0))],
        "pooled": pooled((frames - mean) / deviation) * deviation + mean,
    }
    for name, vectors in indexes.items():
        chain, attempts = chained(vectors), []
        for order in (vectors, chain, chain.flip(0)):
            for repeats in REPEATS if name == "pooled" else (1,):
                text = read_aloud(model, stream.layer, order.repeat_interleave(repeats, 0))
                attempts.append(recovered(spoken, text))
        words, pairs = zip(*attempts, strict=True)
        report(index=name, vectors=len(vectors), spoken=len(spoken), words=max(words), pairs=max(pairs))
