"""Fit the projection that makes the speaker embeddings of short chunks comparable: a shrunk linear discriminant.

usage: python tools/scene/projection.py MATERIAL.pickle OUT.safetensors

Each chunk is heard through two random microphones, so that those count as differences within a person.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from mixtures import FRAME, RATE, Mixer
from scipy import fft, linalg

from menura.audio.level import frame_power
from menura.core.local_host import LocalHost
from menura.core.tensor_files import write_tensors
from menura.features.speaker import SpeakerEncoder
from menura.scene.chunks import cut_voice
from menura.scene.frames import moving_mean

MOST_CHUNKS, WIDTH, SHRINKAGE = 28, 96, 0.3
PADDED = 6 * RATE


def embedded(mixer: Mixer) -> list[np.ndarray]:
    """For each person, [chunks, 256]."""
    encoder, found = SpeakerEncoder(LocalHost("cpu")), []
    # The last sixty or so are speechocean762's, and the six before them are one man.
    for voices in mixer.people[:252] + mixer.people[257:]:
        chunks = []
        for voice in voices:
            power = moving_mean(frame_power(voice.samples, 2 * RATE), 5)
            spans = cut_voice(power, voice.active[::2][: len(power)])
            chunks += [voice.samples[FRAME * start : FRAME * stop] for start, stop in spans if stop - start >= 15]
        clips = []
        for chunk in chunks[:MOST_CHUNKS] * 2:
            heard = chunk + mixer.white(len(chunk)) * mixer.gain(-60, -25)
            colour = mixer.colour(2.5, mixer.random.uniform(-0.8, 0.8))
            clips.append(fft.irfft(fft.rfft(heard, PADDED) * colour)[: len(chunk)])
        found += [encoder.each_of(clips).numpy()] if len(clips) > 4 else []
    return found


def fitted(people: list[np.ndarray], width: int = WIDTH, shrinkage: float = SHRINKAGE) -> dict[str, np.ndarray]:
    centres = np.stack([own.mean(0) for own in people])
    within = np.cov(np.concatenate([own - own.mean(0) for own in people]).T)
    within += shrinkage * np.trace(within) / len(within) * np.eye(len(within))
    axes = linalg.eigh(np.cov(centres.T), within)[1][:, -width:]
    return {"mean": centres.mean(0), "axes": np.ascontiguousarray(axes)}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    projection = fitted(embedded(Mixer(pickle.loads(Path(sys.argv[1]).read_bytes()), 0)))
    write_tensors(Path(sys.argv[2]), {name: torch.from_numpy(values).half() for name, values in projection.items()})
