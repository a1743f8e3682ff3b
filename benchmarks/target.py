"""The recordings of the benchmarks' target speaker."""

import csv
import gzip
import re
from pathlib import Path

import av
import numpy as np
import soundfile

PROMPTS = "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
# Tones and silences are described in brackets. The figures were also measured without one spoken prompt.
SPOKEN = re.compile(r"^(?!tt-monkeysintro)([\w/-]+): +([^\s\[<(].*?)\s*$", re.MULTILINE)
NO_SPEECH = re.compile("silence|beep|tone|monkeys")
LEAST_BYTES = 1_000


def decode(raw: Path, flac: Path) -> None:
    with av.open(raw, format="g722") as sound:
        blocks = [block.to_ndarray() for block in sound.decode()]
    soundfile.write(flac, np.hstack(blocks).T, 16_000)


def target(unpacked: Path, out: Path, language: str = "en") -> None:
    """Make TARGET, 550 English prompts with their transcripts, from Asterisk's core sounds 1.6.1.

    Another --language (es, fr, it or ru) needs only its own g722 package, and gets no transcripts.

    \b
    apt-get download asterisk-core-sounds-en asterisk-core-sounds-en-g722
    for package in asterisk-*.deb; do dpkg -x $package UNPACKED; done
    """
    (sounds,) = unpacked.glob(f"usr/share/asterisk/sounds/{language}_*_*")
    files = {raw.relative_to(sounds).with_suffix("").as_posix(): raw for raw in sounds.rglob("*.g722")}
    flacs = {name: out / f"{name.replace('/', '-')}.flac" for name in files}
    out.mkdir(parents=True)
    if language == "en":
        prompts = dict(SPOKEN.findall(gzip.decompress((unpacked / PROMPTS).read_bytes()).decode()))
        names = [name for name in prompts if name in files]
        with (out / "transcripts.csv").open("w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([("file", "text"), *((flacs[name].name, prompts[name]) for name in names)])
    else:
        names = [name for name in files if not NO_SPEECH.search(name) and files[name].stat().st_size >= LEAST_BYTES]
    for name in names:
        decode(files[name], flacs[name])
    print(f"{len(names)} prompts are in {out}.")
