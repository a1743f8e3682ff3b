"""The recordings of the benchmarks' target speaker."""

import csv
import gzip
import re
from pathlib import Path

import av
import numpy as np
import soundfile

PROMPTS = "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
SOUNDS = "usr/share/asterisk/sounds/en_US_f_Allison"
# Tones and silences are described in brackets. The figures were also measured without one spoken prompt.
SPOKEN = re.compile(r"^(?!tt-monkeysintro)([\w/-]+): +([^\s\[<(].*?)\s*$", re.MULTILINE)


def target(unpacked: Path, out: Path) -> None:
    """Make TARGET, 550 English prompts with their transcripts, from Asterisk's core sounds 1.6.1.

    \b
    apt-get download asterisk-core-sounds-en asterisk-core-sounds-en-g722
    for package in asterisk-*.deb; do dpkg -x $package UNPACKED; done
    """
    prompts = SPOKEN.findall(gzip.decompress((unpacked / PROMPTS).read_bytes()).decode())
    out.mkdir(parents=True)
    rows = {}
    for name, text in prompts:
        if (raw := unpacked / SOUNDS / f"{name}.g722").is_file():
            flac = out / f"{name.replace('/', '-')}.flac"
            with av.open(raw, format="g722") as sound:
                blocks = [block.to_ndarray() for block in sound.decode()]
            soundfile.write(flac, np.hstack(blocks).T, 16_000)
            rows[flac.name] = text
    with (out / "transcripts.csv").open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("file", "text"), *rows.items()])
    print(f"{len(rows)} prompts are in {out}.")
