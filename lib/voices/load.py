"""Opening a voice from any file that users bring."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

import torch

from ..audio.sound import Sound
from ..core.archives import Archive
from ..core.errors import MenuraError, one_line
from ..core.files import file_stamp, short_digest
from ..core.host import Host
from ..core.settings import AUTO
from ..core.tensor_files import ONNX, is_ours, refuse_other_formats
from .models import kind_of
from .native import decode_voice
from .pairing import INDEX_SUFFIX, MODEL_SUFFIXES, best_model, matching_index, speakers_indexes
from .pitch_range import Measurement, keep_range, kept_range, measure, settle_range
from .rvc_file import decode_rvc_voice
from .rvc_index import decode_index
from .settings import NO_INDEX, LoadSettings
from .voice import Profile, Voice

MAX_FILE_BYTES = 4 * 2**30
VOICE_SUFFIXES = (".pth", ".safetensors", ".zip")
# Where other ComfyUI packs keep the indexes of a folder of voices. ddPn08's trainer has NAME_index.
_INDEX_FOLDERS = (".index", "index")


@dataclass(frozen=True)
class _Shelf:
    """The files around a voice, in a folder or a zip."""

    names: Sequence[str]
    read: Callable[[str], bytes]

    def having(self, *suffixes: str) -> list[str]:
        return [name for name in self.names if name.lower().endswith(suffixes)]


def voice_stamp(path: Path, settings: LoadSettings) -> str:
    """Changes whenever the files could give another voice."""
    files = [path] if kind_of(path) == "voice" else [path, *_files_beside(path, INDEX_SUFFIX)]
    if settings.index not in (AUTO, NO_INDEX):
        files.append(Path(settings.index))
    return short_digest([file_stamp(file) for file in files if file.is_file()], asdict(settings))


def open_voice(host: Host, path: Path, settings: LoadSettings, sample: Sound | None = None) -> Voice:
    """With a pitch range if one can be found. That of a `sample` of the voice is kept for later."""
    return _opened(host, path, settings, _measured(host, path, sample))


def shared_voice(host: Host, path: Path, settings: LoadSettings, sample: Sound | None = None) -> Voice:
    """As open_voice, but the host's copy, which is read again only if its files have changed."""
    given = _measured(host, path, sample)
    key = f"voice-{voice_stamp(path, settings)}"
    if span := given or kept_range(host, path):
        key += f"-{short_digest(span)}"
    voice = host.resident(key, f"the voice {path.name}", lambda: _opened(host, path, settings, given))
    voice.key = key
    for remark in voice.remarks:
        host.notify(remark)
    return voice


def _measured(host: Host, path: Path, sample: Sound | None) -> Measurement | None:
    _check_file(path)
    if sample is None:
        return None
    found = measure(host, sample, "The sample of the voice")
    keep_range(host, path, found.span)
    return found


def _opened(host: Host, path: Path, settings: LoadSettings, given: Measurement | None) -> Voice:
    voice = load_voice(path, settings)
    settle_range(host, voice, path, given)
    return voice


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise MenuraError(f"There is no voice file {path}. Check the path.")
    refuse_other_formats(_read(path, 64), path.name)
    if path.suffix.lower() == ".onnx":
        raise MenuraError(f"{path.name} is {ONNX}.")


def load_voice(path: Path, settings: LoadSettings) -> Voice:
    """Only what the files themselves hold."""
    _check_file(path)
    with torch.inference_mode(False):
        if path.suffix.lower() == ".zip":
            with Archive(path) as archive:
                voice = _from_zip(_Shelf(list(archive.members), archive.read), path.name, settings)
        else:
            beside = _files_beside(path, INDEX_SUFFIX, *MODEL_SUFFIXES)
            names = [file.relative_to(path.parent).as_posix() for file in beside]
            voice = _from_shelf(_Shelf(names, lambda name: _read(path.parent / name)), path.name, settings)
    _apply_choices(voice, settings)
    voice.origins = (path.resolve(),)
    return voice


def _files_beside(path: Path, *suffixes: str) -> list[Path]:
    folders = [path.parent, *(path.parent / name for name in (*_INDEX_FOLDERS, f"{path.stem}_index"))]
    files = (file for folder in folders if folder.is_dir() for file in folder.glob("*"))
    return sorted(file for file in files if file.suffix.lower() in suffixes and not file.name.startswith("._"))


def _read(path: Path, size: int = -1) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise MenuraError(
                f"{path.name} is over {MAX_FILE_BYTES >> 30} GiB, far more than any voice or index. Choose another."
            )
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise MenuraError(f"{path} cannot be opened ({error.strerror or one_line(error)}). Check the path.") from error


def _from_zip(shelf: _Shelf, label: str, settings: LoadSettings) -> Voice:
    models = shelf.having(*MODEL_SUFFIXES)
    if not models and shelf.having("/data.pkl"):
        raise MenuraError(f"{label} is a PyTorch file that was saved under the wrong name. Rename it to end in .pth.")
    if not models and (exported := shelf.having(".onnx")):
        raise MenuraError(f"{exported[0]} in {label} is {ONNX}.")
    if not models:
        raise MenuraError(
            f"{label} holds no .pth or .safetensors voice. If it holds recordings, prepare a dataset from it; "
            "if it holds another zip, unpack it."
        )
    chosen = best_model(models)
    voice = _from_shelf(shelf, chosen, settings)
    if len(models) > 1:
        voice.remarks.insert(0, f"Took {chosen} of the {len(models)} models in {label}; unpack it to use another.")
    return voice


def _from_shelf(shelf: _Shelf, name: str, settings: LoadSettings) -> Voice:
    data, label = shelf.read(name), PurePosixPath(name).name
    native = is_ours(data)
    voice = decode_voice(data, label) if native else decode_rvc_voice(data, label)
    if settings.index == NO_INDEX:
        voice.bank = None
    elif settings.index != AUTO:
        if voice.info.inputs.standardised:
            raise MenuraError(f"{label} is not an RVC voice, so RVC's indexes do not fit it. Set 'index' to auto.")
        index = Path(settings.index)
        _give_bank(voice, decode_index(_read(index), voice.info.inputs.width, index.name))
        voice.remarks.append(f"Using the index {index.name}.")
    elif not native:
        _pair_index(voice, shelf, name)
    return voice


def _give_bank(voice: Voice, bank: torch.Tensor) -> None:
    """Unless it is the one that an export joined from its speakers' banks, all speakers share it."""
    voice.bank = bank
    if sum(profile.bank_rows for profile in voice.info.profiles) != len(bank):
        voice.info = replace(voice.info, profiles=())


def _pair_index(voice: Voice, shelf: _Shelf, name: str) -> None:
    def bank(index: str) -> torch.Tensor:
        return decode_index(shelf.read(index), voice.info.inputs.width, PurePosixPath(index).name)

    label, info = PurePosixPath(name).name, voice.info
    models, indexes = shelf.having(*MODEL_SUFFIXES), shelf.having(INDEX_SUFFIX)
    each = speakers_indexes(name, models, indexes)
    speakers = info.speakers if info.names_speakers else info.speakers[: len(each)]
    if each and sorted(each) != list(range(len(speakers))):
        voice.remarks.append(
            f"{label} does not have exactly one index for each speaker, so it converts without retrieval. "
            "Choose your speaker's as 'index'."
        )
    elif len(each) > 1:
        banks = [bank(each[speaker]) for speaker in sorted(each)]
        profiles = tuple(Profile(info.pitch_range, len(rows)) for rows in banks)
        voice.bank, voice.info = torch.cat(banks), replace(info, speakers=speakers, profiles=profiles)
        voice.remarks.append(f"Using the index {each[0]}, and those of the other speakers.")
    elif paired := each.get(0) or matching_index(name, models, indexes):
        _give_bank(voice, bank(paired))
        voice.remarks.append(f"Using the index {paired}.")
    else:
        advice = " If one of those beside it is its own, choose it as 'index'." if indexes else ""
        voice.remarks.append(f"{label} has no index of its name, so it converts without retrieval.{advice}")


def _apply_choices(voice: Voice, settings: LoadSettings) -> None:
    inputs = voice.info.inputs
    if settings.encoder != AUTO and inputs.content:
        first, *others = inputs.content
        inputs = replace(inputs, content=(replace(first, encoder=settings.encoder), *others))
    if settings.unvoiced_pitch != AUTO:
        filled = settings.unvoiced_pitch == "interpolated"
        if voice.architecture != "rvc" and filled != inputs.pitch_filled:
            raise MenuraError("Only RVC voices have a choice of 'unvoiced_pitch'. Set it to auto.")
        inputs = replace(inputs, pitch_filled=filled)
    voice.info = replace(voice.info, inputs=inputs)
