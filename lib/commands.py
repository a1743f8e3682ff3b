"""What each command of `menura` does, given its parsed arguments. Each returns what to print."""

import json
import sys
from pathlib import Path
from typing import Any, TypeVar

from .audio.read import SOUND_SUFFIXES
from .audio.sound import Sound
from .audio.stream import resampled
from .audio.write import at_nearest_rate, format_of, write_blocks, write_sound
from .core.errors import MenuraError
from .core.files import Record, file_stamp, short_digest, write_bytes
from .core.paths import unquoted
from .core.settings import AUTO, Settings
from .core.tables import decode_text
from .dataset.prepare import prepare
from .dataset.settings import PrepareSettings
from .dataset.store import Dataset
from .doctor.findings import as_text, count_faults
from .doctor.self_test import self_test
from .evaluation.report import score_voice
from .evaluation.settings import ScoreSettings
from .evaluation.sources import read_sources
from .features.encoder_files import fetch_encoder
from .features.pitch_edits import PitchEdits, edit_pitch
from .features.pitch_track import PitchTrack
from .inference.batch import convert_batch
from .inference.batch_lines import TABLE_SUFFIXES
from .inference.blending import blend_voices
from .inference.convert import Guides
from .inference.files import claim_output, convert_file, heard, scratch_for
from .inference.generate import parse_spans, repaired
from .inference.pitch import track_stream
from .inference.settings import BatchSettings, ConvertSettings, RepairSettings, SpeakSettings
from .inference.speak import speak
from .inference.vocoding import resynthesized
from .inspection import inspect
from .terminal import TerminalHost
from .training.ranking import rank_checkpoints
from .training.settings import TrainSettings
from .training.team import launched_team
from .training.train import train
from .voices.export import claim_export, export_to
from .voices.load import VOICE_SUFFIXES, shared_voice
from .voices.models import SpeechModel, VocoderModel
from .voices.pitch_range import read_sample
from .voices.refit import with_vocoder
from .voices.settings import LoadSettings
from .voices.voice import Voice

Chosen = TypeVar("Chosen", bound=Settings)


def _settings(kind: type[Chosen], given: dict[str, Any]) -> Chosen:
    return kind.of({name: value for name, value in given.items() if name in kind.specs()})


def run_prepare(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    return [prepare(host, given["recordings"], (), given["dataset"], _settings(PrepareSettings, given)).folder]


def run_train(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    if len(files := given.pop("base", [])) > 2:
        raise MenuraError("--base takes a run, a voice, a G file and its D file, or 'none'.")
    given |= dict(zip(("base", "base_discriminator"), map(unquoted, files), strict=False))
    settings = _settings(TrainSettings, given | dict(given["loss"]))
    with launched_team(host.device) as team:
        host.is_muted = not team.leads
        fetch_encoder(host, settings.encoder)
        result = train(host, Dataset.open(given["dataset"]), given["run"], settings, _sources(given), team)
    return [result] if team.leads else []


def _sources(given: dict[str, Any]) -> list[Sound]:
    return read_sources(given["sources"]) if given["sources"] else []


def _voice(host: TerminalHost, given: dict[str, Any]) -> Voice:
    sample = given["sample"] and read_sample(given["sample"])
    fetch_encoder(host, given.get("encoder", AUTO))
    return shared_voice(host, given["voice"], _settings(LoadSettings, given), sample)


def run_score(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    voice = _voice(host, given)
    dataset = given["dataset"] and Dataset.open(given["dataset"])
    return [json.dumps(score_voice(host, voice, dataset, _sources(given), _settings(ScoreSettings, given)), indent=1)]


def run_rank(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    dataset, settings = Dataset.open(given["dataset"]), _settings(ScoreSettings, given)
    return [rank_checkpoints(host, dataset, given["run"], _sources(given), settings).winner]


def _vocoder(host: TerminalHost, given: dict[str, Any]) -> VocoderModel | None:
    return VocoderModel.shared(host, given["vocoder"]) if given["vocoder"] else None


def run_convert(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    if given.get("shift") == AUTO:
        del given["shift"]
    elif "shift" in given:
        given.setdefault("auto_shift", "off")
    settings, source, target = _settings(ConvertSettings, given), given["input"], given["output"]
    voice = with_vocoder(_voice(host, given), _vocoder(host, given))
    if not (source.is_dir() or source.suffix.lower() in TABLE_SUFFIXES):
        if misplaced := given.keys() & BatchSettings.specs().keys():
            raise MenuraError(f"--{min(misplaced).replace('_', '-')} is for a folder or a CSV file. Leave it out.")
        pitch = given["pitch_file"] and PitchTrack.decode(given["pitch_file"].read_bytes(), given["pitch_file"].name)
        draft = given["draft"] and shared_voice(host, given["draft"], LoadSettings())
        convert_file(host, voice, source, _fresh_output(given), settings, Guides(pitch, draft), given["overwrite"])
        return [target]
    if given["pitch_file"] or given["draft"]:
        raise MenuraError("--pitch-file and --draft are for a single file. Leave them out.")

    def voices(name: str) -> Voice:
        places = [folder / name for folder in (source.parent, given["voice"].parent)]
        files = (Path(f"{place}{suffix}") for place in places for suffix in ("", *VOICE_SUFFIXES))
        return shared_voice(host, next(filter(Path.is_file, files), places[0]), LoadSettings()) if name else voice

    batch = _settings(BatchSettings, given)
    lines, report = convert_batch(host, voices, source, target, settings, batch, overwrite=given["overwrite"])
    if failed := [line.name for line in lines if line.status == "failed"]:
        where = "above" if batch.dry_run else f"in {report}" + "; the others are done" * (len(failed) < len(lines))
        raise MenuraError(
            f"{len(failed)} of {len(lines)} files could not be converted, such as {failed[0]}. The reasons are {where}."
        )
    return [] if batch.dry_run else [target]


def _claimed(given: dict[str, Any], kind: str, source: Path | str, *models: Path) -> Record:
    return claim_output(_fresh_output(given), kind, source, models, given["overwrite"])


def _fresh_output(given: dict[str, Any]) -> Path:
    """Not even --overwrite replaces what the command reads."""
    target = given["output"]
    if any(
        isinstance(path, Path) and name != "output" and path.resolve() == target.resolve()
        for name, path in given.items()
    ):
        raise MenuraError(f"The result would replace {target}. Give the output another name.")
    return target


def run_speak(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    text = decode_text(sys.stdin.buffer.read(), "The input") if given["text"] == "-" else given["text"]
    form, record = format_of(given["output"]), _claimed(given, "speak", text, given["model"])
    model = with_vocoder(SpeechModel.shared(host, given["model"]), _vocoder(host, given))
    sound = speak(host, model, text, _settings(SpeakSettings, given))
    write_sound(given["output"], at_nearest_rate(sound, form), record)
    return [given["output"]]


def run_resynthesize(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    target, form = given["output"], format_of(given["output"])
    record = _claimed(given, "resynthesize", given["input"], given["vocoder"])
    vocoder, stream = VocoderModel.shared(host, given["vocoder"]), heard(host, given["input"])
    own_rate = vocoder.network.config.mel.rate
    length = round(stream.length * (rate := form.nearest_rate(own_rate)) / stream.rate)
    blocks = resampled(resynthesized(host, vocoder, stream, target.parent), own_rate, rate, length)
    write_blocks(target, blocks, rate, form.nearest_channels(stream.channels), length, record)
    return [target]


def run_repair(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    target, form = given["output"], format_of(given["output"])
    record = _claimed(given, "repair", given["input"], given["voice"])
    voice, spans = shared_voice(host, given["voice"], LoadSettings()), parse_spans(given["spans"])
    stream = heard(host, given["input"])
    form.check_holds(stream.rate, stream.channels, "A repair keeps the recording's, so write a .wav.")
    blocks = repaired(host, voice, stream, spans, _settings(RepairSettings, given), target.parent)
    write_blocks(target, blocks, stream.rate, stream.channels, stream.length, record)
    return [target]


def run_pitch(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    target, edits, record = given["output"], _settings(PitchEdits, given), _claimed(given, "pitch", given["input"])
    if target.suffix.lower() in SOUND_SUFFIXES and not given["overwrite"]:
        raise MenuraError(f"The pitch is written as a table, but {target.name} is a name for audio. End it in .csv.")
    stream = heard(host, given["input"])
    with scratch_for(host, stream, target, short_digest(file_stamp(given["input"]))) as scratch:
        track = track_stream(host, stream, given["tracker"], scratch)
    write_bytes(target, edit_pitch(track, edits).encode(), record)
    return [target]


def run_blend(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    target = _fresh_output(given)
    first, second = (shared_voice(host, given[name], LoadSettings()) for name in ("first", "second"))
    claim_export(target, (*first.origins, *second.origins), given["overwrite"])
    return export_to(host, blend_voices(host, first, second, given["amount"]), target, given["overwrite"])


def run_export(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    target = _fresh_output(given)
    return export_to(host, _voice(host, given), target, given["overwrite"])


def run_inspect(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    return [json.dumps(inspect(host, given["file"]), indent=1)]


def run_doctor(host: TerminalHost, given: dict[str, Any]) -> list[Any]:
    findings = self_test(host)
    host.clear_line()
    print(as_text(findings))
    if count_faults(findings):
        raise MenuraError("The self-test failed. Each fault above names its cure.")
    return []
