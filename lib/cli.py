"""The `menura` command. Results go to standard output, and progress and notices to standard error."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from .audio.sound import Sound
from .core.errors import Cancelled, MenuraError
from .core.paths import unquoted
from .core.settings import AUTO, Settings
from .dataset.prepare import prepare
from .dataset.settings import PrepareSettings
from .dataset.store import Dataset
from .evaluation.report import score_voice
from .evaluation.settings import ScoreSettings
from .evaluation.sources import read_sources
from .inference.folders import convert_file, convert_folder
from .inference.settings import ConvertSettings
from .inspection import inspect
from .losses.settings import TERMS
from .terminal import TerminalHost
from .training.ranking import rank_checkpoints
from .training.settings import TrainSettings
from .training.team import launched_device, launched_team
from .training.train import train
from .voices.export import export_to
from .voices.load import shared_voice
from .voices.settings import LoadSettings

Chosen = TypeVar("Chosen", bound=Settings)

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


def _settings(kind: type[Chosen], given: dict[str, Any]) -> Chosen:
    return kind.of({name: value for name, value in given.items() if name in kind.specs()})


def _prepare(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    return [prepare(host, given["recordings"], (), given["dataset"], _settings(PrepareSettings, given)).folder]


def _train(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    if len(files := given.pop("base", [])) > 2:
        raise MenuraError("--base takes a run, a voice, a G file and its D file, or 'none'.")
    given |= dict(zip(("base", "base_discriminator"), map(unquoted, files), strict=False))
    settings = _settings(TrainSettings, given | dict(given["loss"]))
    with launched_team(host.device) as team:
        host.is_muted = not team.leads
        result = train(host, Dataset.open(given["dataset"]), given["run"], settings, _sources(given), team)
    return [result] if team.leads else []


def _sources(given: dict[str, Any]) -> list[Sound]:
    return read_sources(given["sources"]) if given["sources"] else []


def _score(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    voice = shared_voice(host, given["voice"], _settings(LoadSettings, given))
    dataset = given["dataset"] and Dataset.open(given["dataset"])
    return [json.dumps(score_voice(host, voice, dataset, _sources(given), _settings(ScoreSettings, given)), indent=1)]


def _rank(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    dataset, settings = Dataset.open(given["dataset"]), _settings(ScoreSettings, given)
    return [rank_checkpoints(host, dataset, given["run"], _sources(given), settings).winner]


def _convert(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    if given.get("shift") == AUTO:
        del given["shift"]
    elif "shift" in given:
        given.setdefault("auto_shift", "off")
    settings = _settings(ConvertSettings, given)
    voice = shared_voice(host, given["voice"], _settings(LoadSettings, given))
    job = convert_folder if given["input"].is_dir() else convert_file
    job(host, voice, given["input"], given["output"], settings)
    return [given["output"]]


def _export(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    if given["output"].resolve() == given["voice"].resolve():
        raise MenuraError(f"The export would replace {given['voice']}. Give it another name.")
    return export_to(host, shared_voice(host, given["voice"], _settings(LoadSettings, given)), given["output"])


def _inspect(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    return [json.dumps(inspect(given["file"]), indent=1)]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="menura", description="Turn recordings into a voice, and any audio into that voice.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, summary: str, *, on_device: bool = False, **paths: str) -> argparse.ArgumentParser:
        name = action.__name__.lstrip("_")
        # Without abbreviations, a flag that is added later cannot break a script.
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(action=action, device=None if on_device else "cpu")
        for path, meaning in paths.items():
            added.add_argument(path, type=_path, metavar=path.upper(), help=meaning)
        if on_device:
            added.add_argument("--device", help="cpu, cuda, cuda:1 or mps. Default: a GPU if there is one.")
        return added

    sources: dict[str, Any] = {
        "type": _path,
        "help": "A folder or file of other people's speech to try the voice on. Default: built-in synthetic speech.",
    }
    voice = "a Menura voice, an RVC .pth or a zip"
    added = command(
        _prepare,
        "Make a dataset from recordings.",
        recordings="a folder, zip or file",
        dataset="the folder to make",
    )
    _add_settings(added, PrepareSettings)
    added = command(
        _train,
        "Train a voice, or resume.",
        on_device=True,
        dataset="a prepared dataset",
        run="the run's folder",
    )
    _add_settings(added, TrainSettings, base={"nargs": "+", "metavar": ("BASE", "D")})
    loss_help = f"A loss's weight, with 0 for off; may be repeated. The losses are {', '.join(TERMS)}."
    added.add_argument("--loss", type=_loss, action="append", default=[], metavar="NAME=WEIGHT", help=loss_help)
    added.add_argument("--sources", **sources)
    added = command(_score, "Print a voice's scores on other people's speech, as JSON.", on_device=True, voice=voice)
    added.add_argument("--dataset", type=_path, help="The speaker's recordings, to score likeness.")
    added.add_argument("--sources", **sources)
    _add_settings(added, ScoreSettings)
    _add_settings(added, LoadSettings)
    added = command(
        _rank, "Pick a run's best checkpoint.", on_device=True, dataset="the run's dataset", run="the run's folder"
    )
    added.add_argument("--sources", **sources)
    _add_settings(added, ScoreSettings)
    added = command(
        _convert,
        "Put audio into a voice.",
        on_device=True,
        voice=voice,
        input="a file or a folder",
        output="likewise",
    )
    shift_help = "Semitones, or 'auto' to move the pitch into the voice's range. Default: 'auto'."
    _add_settings(added, ConvertSettings, shift={"type": _shift, "metavar": "N|auto", "help": shift_help})
    _add_settings(added, LoadSettings)
    added = command(_export, "Write a voice for sharing.", voice=voice, output="a .zip, .pth or .safetensors")
    _add_settings(added, LoadSettings)
    command(_inspect, "Print what a file is, as JSON.", file="a voice, index, recording, dataset or run")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        # A Windows console or pipe may not have every character of a file's name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    given = vars(_parser().parse_args(arguments))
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
