"""Opening other programs' `torch.save` files without running their code."""

import io
import pickletools
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch

from .archives import check_limits
from .errors import MenuraError

_MAX_PICKLE_BYTES = 16 * 2**20
# An old-style file is five pickles in a row, then the tensors' bytes.
_LEGACY_PICKLES = 5
# fairseq stores these beside the weights. They load as empty shells, and none of their code runs.
_INERT_CLASSES = ("fairseq.data.dictionary.Dictionary", "argparse.Namespace")
# Narrower than PyTorch's own list, which has constructors that allocate whatever size they are given.
_HARMLESS = re.compile(
    r"collections\.(OrderedDict|Counter)|(builtins|__builtin__)\.set|torch\._utils\._rebuild_(tensor_v2|parameter)"
    r"|torch\.((Float|Half|BFloat16|Double|Long|Int|Short|Char|Byte|Bool)Storage|Size|device)"
)


class _Inert:
    pass


def _pickles_in(data: bytes, label: str) -> Iterator[io.BytesIO]:
    if not data.startswith(b"PK"):
        yield from [io.BytesIO(data[:_MAX_PICKLE_BYTES])] * _LEGACY_PICKLES
        return
    with zipfile.ZipFile(io.BytesIO(data)) as container:
        check_limits(container.infolist(), label)
        members = [member for member in container.infolist() if member.filename.lower().endswith(".pkl")]
        if len(members) != 1 or container.infolist()[0].header_offset:
            raise MenuraError(
                f"{label} is cut short, or is a zip or TorchScript file under the wrong name. "
                "If it is a zip, rename it to end in .zip; otherwise get it again."
            )
        with container.open(members[0]) as stream:
            yield io.BytesIO(stream.read(_MAX_PICKLE_BYTES))


def _refuse_code(data: bytes, label: str) -> None:
    for pickled in _pickles_in(data, label):
        for operation, argument, _ in pickletools.genops(pickled):
            name = str(argument).replace(" ", ".") if operation.name == "GLOBAL" else None
            if name and not (name in _INERT_CLASSES or _HARMLESS.fullmatch(name)):
                raise MenuraError(
                    f"{label} asks to run Python code ({name[:80]}) when opened, which Menura never allows. "
                    "Get a copy that holds only weights."
                )


def unpickle_weights(data: bytes, label: str, pinned: bool = False) -> Any:
    """A `pinned` file has a known hash, so PyTorch's own list of what is harmless is enough for it."""
    if torch.__version__ < "2.6":
        raise MenuraError(f"PyTorch {torch.__version__} cannot open {label} safely. Update PyTorch to 2.6 or newer.")
    try:
        if not pinned:
            _refuse_code(data, label)
        with torch.serialization.safe_globals([(_Inert, name) for name in _INERT_CLASSES]):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except MenuraError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MenuraError(
            f"{label} is cut short or damaged, so its download probably stopped early. Get it again."
        ) from error
