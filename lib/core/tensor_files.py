"""Files of tensors: our own safetensors, and other programs' checkpoints without running their code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from .errors import MenuraError, one_line, require
from .files import write_bytes
from .pickles import unpickle_weights

_METADATA_KEY = "menura"
_MAX_HEADER_BYTES = 16 * 2**20
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model. Use the site's download button",
    b"<": "a web page, not a model: the download failed. Open the link in a browser and download it there",
    b"Rar!": "a RAR archive. Unpack it and use the files in it",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it and use the files in it",
    b"IwFl": "a retrieval index, not a model. Choose the .pth file that came with it",
    b"RIFF": "a recording, not a model. To make a voice from recordings, prepare a dataset and train",
    b"fLaC": "a recording, not a model. To make a voice from recordings, prepare a dataset and train",
}


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _MAX_HEADER_BYTES


def refuse_other_formats(head: bytes, label: str) -> None:
    """Name the things that people mistake for a model, from their first bytes."""
    if not head:
        raise MenuraError(f"{label} is empty: the download or copy failed. Get it again.")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for start, what in _OTHER_FORMATS.items():
        if text.startswith(start) and not is_safetensors(head):
            raise MenuraError(f"{label} is {what}.")


def encode_tensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any] | None = None) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = None if metadata is None else {_METADATA_KEY: json.dumps(metadata, allow_nan=False)}
    return require("safetensors.torch").save(plain, header)


def decode_tensors(data: bytes, label: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Tensors and Menura's metadata (empty if there is none). Nothing stays mapped to a file,
    because Windows cannot replace one that is."""
    refuse_other_formats(data[:64], label)
    try:
        tensors = require("safetensors.torch").load(data)
        return tensors, _metadata(data[8 : 8 + int.from_bytes(data[:8], "little")])
    except (require("safetensors").SafetensorError, ValueError, TypeError, KeyError) as error:
        raise MenuraError(f"{label} is cut short or damaged ({one_line(error)}). Get it again.") from error


def _metadata(header: bytes) -> dict[str, Any]:
    return dict(json.loads((json.loads(header).get("__metadata__") or {}).get(_METADATA_KEY, "{}")))


def read_metadata(path: Path) -> dict[str, Any]:
    """Menura's metadata without reading the tensors; empty if there is none, or the header is damaged."""
    with path.open("rb") as stream:
        header = stream.read(min(int.from_bytes(stream.read(8), "little"), _MAX_HEADER_BYTES))
    try:
        return _metadata(header)
    except (ValueError, TypeError, AttributeError):
        return {}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any] | None = None) -> None:
    write_bytes(path, encode_tensors(tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    return decode_tensors(path.read_bytes(), str(path))


def read_rows(path: Path, rows: slice) -> dict[str, Tensor]:
    """The same rows of every tensor in a file, without reading the others. They are copies, so nothing stays mapped."""
    safetensors = require("safetensors")
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_slice(name)[rows].clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise MenuraError(f"{path} is missing or damaged ({one_line(error)}). Get it again.") from error


def decode_checkpoint(data: bytes, label: str) -> dict[str, Any]:
    """A `torch.save` or safetensors file from elsewhere, holding only tensors and plain values."""
    if is_safetensors(data[:9]):
        return decode_tensors(data, label)[0]
    refuse_other_formats(data[:64], label)
    if not data.startswith((b"PK", b"\x80")):
        raise MenuraError(f"{label} is not a PyTorch or safetensors file. Choose a model file.")
    content = unpickle_weights(data, label)
    if not isinstance(content, dict):
        raise MenuraError(f"{label} holds no named weights. Choose a model file.")
    return content


def read_checkpoint(path: Path) -> dict[str, Any]:
    return decode_checkpoint(path.read_bytes(), path.name)
