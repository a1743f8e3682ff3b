"""The `menura` command. Results go to standard output, and progress and notices to standard error."""

import argparse
import io
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from . import commands
from .core.errors import Cancelled, MenuraError
from .core.paths import unquoted
from .core.settings import AUTO, Settings
from .dataset.settings import PrepareSettings
from .evaluation.settings import ScoreSettings
from .features.pitch import TRACKERS
from .features.pitch_edits import PitchEdits
from .inference.settings import BatchSettings, ConvertSettings, RepairSettings, SpeakSettings
from .losses.settings import TERMS
from .terminal import TerminalHost
from .training.settings import TrainSettings
from .training.team import launched_device
from .voices.settings import SAMPLE_HELP, LoadSettings

_CANCELLED_STATUS = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"menura: {message}. See '{self.prog} --help'.\n")


def _path(text: str) -> Path:
    return Path(unquoted(text))


def _shift(text: str) -> float | str:
    try:
        return text if text == AUTO else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give semitones or 'auto', not {text!r}") from None


def _loss(text: str) -> tuple[str, float]:
    name, _, weight = text.partition("=")
    with suppress(ValueError):
        if name in TERMS:
            return name, float(weight)
    raise argparse.ArgumentTypeError(f"give NAME=WEIGHT with one of {', '.join(TERMS)}, not {text!r}")


def _add_settings(parser: argparse.ArgumentParser, kind: type[Settings], **special: dict[str, Any]) -> None:
    """A flag for each setting. Flags that are left out stay out of the result, so the defaults apply."""
    own_first = sorted(kind.specs().items(), key=lambda item: item[0] not in kind.__annotations__)
    for name, spec in own_first:
        if name in TERMS:
            continue
        options: dict[str, Any] = {
            "type": type(spec.default),
            "metavar": "|".join(spec.choices) or ("N" if spec.limits else name.upper()),
            "help": f"{spec.help} Default: {spec.default!r}.".replace("%", "%%"),
        }
        if isinstance(spec.default, bool):
            options = {"action": argparse.BooleanOptionalAction, "help": options["help"]}
        parser.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **options | special.get(name, {}))


def _add_loading(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser, LoadSettings)
    parser.add_argument("--sample", type=_path, metavar="FILE", help=SAMPLE_HELP)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="menura", description="Turn recordings into a voice, and any audio into that voice.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, summary: str, *, on_device: bool = False, **paths: str) -> argparse.ArgumentParser:
        name = action.__name__.removeprefix("run_")
        # Without abbreviations, a flag that is added later cannot break a script.
        added = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(action=action, device=None if on_device else "cpu")
        for path, meaning in paths.items():
            added.add_argument(
                path, type=str if path in ("text", "spans") else _path, metavar=path.upper(), help=meaning
            )
        if "output" in paths:
            meaning = "Also replace files that are not this job's own unchanged results."
            added.add_argument("--overwrite", action="store_true", help=meaning)
        if on_device:
            added.add_argument("--device", help="cpu, cuda, cuda:1 or mps. Default: a GPU if there is one.")
        return added

    sources: dict[str, Any] = {
        "type": _path,
        "help": "A folder or file of other people's speech to try the voice on. Default: built-in synthetic speech.",
    }
    voice = "a Menura voice, an RVC .pth or a zip"
    added = command(
        commands.run_prepare,
        "Make a dataset from recordings.",
        recordings="a folder, zip or file",
        dataset="the folder to make",
    )
    _add_settings(added, PrepareSettings)
    added = command(
        commands.run_train,
        "Train a voice or another model, or resume.",
        on_device=True,
        dataset="a prepared dataset",
        run="the run's folder",
    )
    _add_settings(added, TrainSettings, base={"nargs": "+", "metavar": ("BASE", "D")})
    loss_help = f"A loss's weight, with 0 for off; may be repeated. The losses are {', '.join(TERMS)}."
    added.add_argument("--loss", type=_loss, action="append", default=[], metavar="NAME=WEIGHT", help=loss_help)
    added.add_argument("--sources", **sources)
    added = command(
        commands.run_score, "Print a voice's scores on other people's speech, as JSON.", on_device=True, voice=voice
    )
    added.add_argument("--dataset", type=_path, help="The speaker's recordings, to score likeness.")
    added.add_argument("--sources", **sources)
    _add_settings(added, ScoreSettings)
    _add_loading(added)
    added = command(
        commands.run_rank,
        "Pick a run's best checkpoint.",
        on_device=True,
        dataset="the run's dataset",
        run="the run's folder",
    )
    added.add_argument("--sources", **sources)
    _add_settings(added, ScoreSettings)
    added = command(
        commands.run_convert,
        "Put audio into a voice.",
        on_device=True,
        voice=voice,
        input="a file, a folder, or a CSV file with the columns file, voice and shift",
        output="a file, or else a folder",
    )
    shift_help = "Semitones, or 'auto' to move the pitch into the voice's range. Default: 'auto'."
    _add_settings(added, ConvertSettings, shift={"type": _shift, "metavar": "N|auto", "help": shift_help})
    _add_loading(added)
    _add_settings(added, BatchSettings)
    vocoder: dict[str, Any] = {"type": _path, "help": "A vocoder to use in place of the model's own."}
    added.add_argument("--vocoder", **vocoder)
    added.add_argument("--draft", type=_path, help="For a flow voice: a quick voice to start from, in place of noise.")
    added.add_argument("--pitch-file", type=_path, help="A CSV file of seconds and hz, to use in place of the tracker.")
    audio = {"input": "an audio file", "output": "a .wav, .flac, .ogg or .mp3"}
    text = "what to say, or - to read standard input"
    added = command(
        commands.run_speak, "Say a text.", on_device=True, model="a speech model", text=text, output=audio["output"]
    )
    _add_settings(added, SpeakSettings)
    added.add_argument("--vocoder", **vocoder)
    command(commands.run_resynthesize, "Pass audio through a vocoder.", on_device=True, vocoder="a vocoder", **audio)
    spans = "seconds, such as 1.20-1.30,2.5-2.6"
    added = command(
        commands.run_repair,
        "Regenerate spans of a recording.",
        on_device=True,
        voice="a flow voice",
        spans=spans,
        **audio,
    )
    _add_settings(added, RepairSettings)
    added = command(
        commands.run_pitch, "Track, mend and tune pitch.", on_device=True, input=audio["input"], output="a .csv"
    )
    added.add_argument("--tracker", choices=TRACKERS, default="fcpe", help="Default: fcpe.")
    _add_settings(added, PitchEdits)
    added = command(
        commands.run_blend, "Blend two voices.", on_device=True, first=voice, second="another", output="as for export"
    )
    added.add_argument("--amount", type=float, default=0.5, metavar="N", help="The second's share. Default: 0.5.")
    added = command(
        commands.run_export, "Write a voice for sharing.", voice=voice, output="a .zip, .pth or .safetensors"
    )
    _add_loading(added)
    command(
        commands.run_inspect, "Print what a file is, as JSON.", file="a voice, model, index, recording, dataset or run"
    )
    command(commands.run_doctor, "Test Menura on this machine, and print a report.", on_device=True)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        # A Windows console or pipe may not have every character of a file's name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    given = vars(build_parser().parse_args(arguments))
    try:
        host = TerminalHost(launched_device(given["device"]))
        with host.in_charge():
            results = given["action"](host, given)
    except MenuraError as error:
        print(f"menura: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"menura: {error}. Check the path and its permissions.", file=sys.stderr)
        return 1
    except (Cancelled, KeyboardInterrupt):
        print("menura: cancelled.", file=sys.stderr)
        return _CANCELLED_STATUS
    for result in results:
        print(result)
    return 0
