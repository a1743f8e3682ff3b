"""Make the benchmarks' target, 550 English prompts with their transcripts, from Asterisk's core sounds 1.6.1.

usage: python benchmarks/target.py UNPACKED TARGET

UNPACKED holds the files of Debian's asterisk-core-sounds-en and asterisk-core-sounds-en-g722:

    apt-get download asterisk-core-sounds-en asterisk-core-sounds-en-g722
    for package in asterisk-*.deb; do dpkg -x $package UNPACKED; done
"""

import csv
import gzip
import re
import sys
from pathlib import Path

import av
import numpy as np
import soundfile

PROMPTS = "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
SOUNDS = "usr/share/asterisk/sounds/en_US_f_Allison"
# Tones and silences are described in brackets. The figures were also measured without one spoken prompt.
SPOKEN = re.compile(r"^(?!tt-monkeysintro)([\w/-]+): +([^\s\[<(].*?)\s*$", re.MULTILINE)


def main(unpacked: Path, target: Path) -> None:
    prompts = SPOKEN.findall(gzip.decompress((unpacked / PROMPTS).read_bytes()).decode())
    target.mkdir(parents=True)
    rows = {}
    for name, text in prompts:
        if (raw := unpacked / SOUNDS / f"{name}.g722").is_file():
            flac = target / f"{name.replace('/', '-')}.flac"
            with av.open(raw, format="g722") as sound:
                blocks = [block.to_ndarray() for block in sound.decode()]
            soundfile.write(flac, np.hstack(blocks).T, 16_000)
            rows[flac.name] = text
    with (target / "transcripts.csv").open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("file", "text"), *rows.items()])
    print(f"{len(rows)} prompts are in {target}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
