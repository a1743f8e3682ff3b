"""Writing a voice for other people and other programs."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import torch

from ..audio.level import limit_peak
from ..audio.sound import FRAME_RATE, Sound
from ..audio.write import encode_sound
from ..core.errors import MenuraError
from ..core.files import Record, is_free_for, numbered_names, write_bytes
from ..core.host import Host
from ..core.progress import Progress
from ..core.registry import FAMILIES
from ..core.results import claim, job_of
from ..features.encoder_files import is_hub_id
from ..features.streams import CONTENT_STRIDE
from ..nn.synthesizer import Frames, gaussian_noise
from ..voices.faiss_index import encode_index
from ..voices.load import decode_voice
from ..voices.pitch_range import CARD_NAME
from ..voices.storage import encode_model
from ..voices.voice import Voice

FORMATS = ("zip", "pth", "safetensors")
_PHRASE_FRAMES = 2 * FRAME_RATE
_SILENT_DEVIATION = 1e-5


def export_files(host: Host, voice: Voice, name: str, form: str) -> dict[str, bytes]:
    """The contents of each file of an export, by suffix."""
    _check_form(form)
    if not voice.info.inputs.content:
        raise MenuraError(f"'{voice.info.name}' converts nothing, so it has no export. Share its voice.safetensors.")
    progress = Progress(host, "Exporting")
    progress.update(0.0, "rendering a test phrase")
    voice = _shareable(voice, name)
    foreign = voice.family.foreign
    if form == "pth" and not (foreign and foreign.holds(voice)):
        able = " or ".join(family.name for family in FAMILIES.values() if family.foreign)
        raise MenuraError(
            f"The .pth format of RVC WebUI cannot hold '{voice.name}'. Export it as zip or safetensors, or train with "
            f"the recipe '{able}' and the encoder 'contentvec'."
        )
    foreign = foreign if foreign and form != "safetensors" and foreign.holds(voice) else None
    files = {".pth": foreign.encode(host, voice)} if foreign else {".safetensors": encode_model(voice)}
    # The phrase is rendered from the bytes that will be shared, so that it also proves them.
    phrase = _test_phrase(decode_voice(next(iter(files.values())), name), voice.index)
    if foreign and voice.index is not None:
        files[".index"] = encode_index(voice.index, lambda share: progress.update(share, "building the index"))
    if form == "zip":
        members = {name + suffix: data for suffix, data in files.items()}
        members |= {"sample.wav": encode_sound(phrase, ".wav"), CARD_NAME: f"{voice.card()}\n".encode()}
        files = {".zip": _zipped(members)}
    progress.update(1.0, "done")
    return files


def claim_export(path: Path, origins: Sequence[Path | str], overwrite: bool) -> dict[Path, Record]:
    """Each file that the export may write. An index that is there would be taken for the voice's own."""
    form, job = path.suffix.lower().removeprefix("."), job_of("export", path.parent, *origins)
    _check_form(form)
    if path.resolve() in origins:
        raise MenuraError(f"The result would replace {path}, the voice itself. Give the output another name.")
    return {target: claim(target, job, overwrite) for target in (path, *[path.with_suffix(".index")] * (form == "pth"))}


def export_to(host: Host, voice: Voice, path: Path, overwrite: bool = False) -> list[Path]:
    """Write `path`, in the format that its suffix names, and for a .pth the .index beside it."""
    records, form = claim_export(path, voice.origins, overwrite), path.suffix.lower().removeprefix(".")
    targets = list(records)
    files = list(export_files(host, voice, path.stem, form).values())
    for target, data in zip(targets, files, strict=False):
        write_bytes(target, data, records[target])
    for stale in targets[len(files) :]:
        stale.unlink(missing_ok=True)
    return targets[: len(files)]


def _check_form(form: str) -> None:
    if form not in FORMATS:
        raise MenuraError(f"A voice cannot be exported as {form!r}. Choose one of: {', '.join(FORMATS)}.")


def export_into(host: Host, voice: Voice, folder: Path, name: str, form: str) -> list[Path]:
    """As export_to, but an earlier, different export of that name stays, and this one gets a number."""
    files = export_files(host, voice, name, form)

    def is_free(path: Path) -> bool:
        targets = ((path.with_suffix(suffix), data) for suffix, data in files.items())
        return all(is_free_for(*target) for target in targets) and not _meets_stray_index(path, files)

    return _written(next(filter(is_free, numbered_names(folder / f"{name}.{form}"))), files)


def _meets_stray_index(path: Path, files: dict[str, bytes]) -> bool:
    return files.keys() == {".pth"} and path.with_suffix(".index").exists()


def _written(path: Path, files: dict[str, bytes]) -> list[Path]:
    for suffix, data in files.items():
        # Writing the same again would make all that was made from it look out of date.
        if not (path.with_suffix(suffix).is_file() and is_free_for(path.with_suffix(suffix), data)):
            write_bytes(path.with_suffix(suffix), data)
    return list(map(path.with_suffix, files))


def _shareable(voice: Voice, name: str) -> Voice:
    """The same voice under a new name, with an encoder's local path cut down to its last part."""
    inputs = voice.info.inputs
    streams = tuple(
        stream if is_hub_id(stream.encoder) else replace(stream, encoder=PureWindowsPath(stream.encoder).name)
        for stream in inputs.content
    )
    info = replace(voice.info, name=name, inputs=replace(inputs, content=streams))
    return Voice(info, voice.network, voice.index, voice.content_moments)


def _test_phrase(voice: Voice, index: torch.Tensor | None) -> Sound:
    """The index's first frames on a rise and fall of pitch. It needs no encoder, and is not meant to be words."""
    generator = torch.Generator().manual_seed(0)
    rows = _PHRASE_FRAMES // CONTENT_STRIDE
    if index is None:
        content = 0.3 * torch.randn(rows // 10, voice.info.inputs.width, generator=generator)
        content = content.repeat_interleave(10, dim=0)
    else:
        content = index[torch.arange(rows) % len(index)].float().cpu()
    centre = voice.info.pitch_range.median if voice.info.pitch_range else 180.0
    f0 = centre * 2 ** (0.2 * torch.linspace(0, 2 * torch.pi, _PHRASE_FRAMES).sin()[None])
    frames = Frames(
        content=content.repeat_interleave(CONTENT_STRIDE, dim=0)[None],
        f0=f0,
        voiced=torch.ones_like(f0),
        energy=torch.zeros_like(f0),
        speaker=torch.zeros(1, dtype=torch.long),
        phase=torch.zeros(1),
    )
    with torch.no_grad():
        audio = voice.network(frames, gaussian_noise(generator))[0]
    # The edges are left out: padding makes even a dead decoder move there.
    if not audio.isfinite().all() or audio[len(audio) // 4 : -len(audio) // 4].std() < _SILENT_DEVIATION:
        result = "silence" if audio.isfinite().all() else "NaN"
        raise MenuraError(
            f"The voice '{voice.info.name}' gives {result} on a test phrase, so its training had failed and it "
            "was not exported. Train it again."
        )
    return Sound(limit_peak(audio.numpy())[None], voice.sample_rate)


def _zipped(members: dict[str, bytes]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            # A ZipInfo carries a fixed date, so the same voice always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()
