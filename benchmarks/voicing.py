"""How well FCPE tells voiced frames from unvoiced ones, at several thresholds.

usage: python benchmarks/voicing.py AUDIO LABELS

LABELS is a CSV of seconds and Hz, with 0 for unvoiced. Prints the F1 score of voicing at each threshold.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import score

from menura.audio.read import read_sound
from menura.audio.sound import FRAME_RATE
from menura.core.local_host import LocalHost
from menura.features.pitch import THRESHOLDS, PitchTracker
from menura.pipeline.source import analysis_audio


def main(audio: Path, labels: Path) -> None:
    samples, host = analysis_audio(read_sound(audio)), LocalHost("cpu")
    seconds, hertz = np.loadtxt(labels, delimiter=",").T
    scores = {}
    for threshold in (0.006, 0.05, 0.1, 0.2, 0.3):
        with mock.patch.dict(THRESHOLDS, fcpe=threshold):
            found = PitchTracker(host, "fcpe")(samples).numpy() > 0
        wanted = np.interp((np.arange(len(found)) + 0.5) / FRAME_RATE, seconds, hertz > 0) > 0.5
        scores[threshold] = round(score.voicing_f1(found, wanted), 3)
    print(json.dumps(scores))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
