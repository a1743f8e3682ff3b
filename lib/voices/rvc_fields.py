"""What RVC and its forks write beside a voice's weights, and what that says of the voice."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.errors import MenuraError
from ..core.tensor_files import decode_checkpoint, is_safetensors, text_metadata
from ..features.encoder_files import CONTENTVEC, UNNAMED_ENCODER, tagged_encoder
from ..features.streams import ContentStream
from .rvc_shapes import DDPN_CONFIG_LENGTH, text_of

_MAX_LAYER = 64


def decode_fields(data: bytes, label: str) -> dict[str, Any]:
    """As a .pth holds them. The deiteris voice changer moves them into a safetensors file's metadata,
    with lists and dicts as JSON and everything else as Python prints it."""
    content = decode_checkpoint(data, label)
    if not is_safetensors(data[:9]):
        return content
    fields: dict[str, Any] = text_metadata(data)
    for name in fields.keys() & {"config", "speaker_info"}:
        # Text that is no JSON stays text, and is then passed over like any other senseless field.
        with suppress(ValueError, RecursionError):
            fields[name] = json.loads(fields[name])
    return fields | {"weight": content}


def content_stream(fields: dict[str, Any], standard: ContentStream, label: str) -> ContentStream:
    """Applio and its forks name the encoder in 'embedder_model'; ddPn08's trainer in 'embedder_name', with a layer."""
    tags = [tag for tag in map(fields.get, ("embedder_model", "embedder_name")) if not _is_blank(tag)]
    encoder = (tagged_encoder(tags[0]) if isinstance(tags[0], str) else UNNAMED_ENCODER) if tags else CONTENTVEC
    config, layer = fields.get("config"), fields.get("embedder_output_layer")
    is_ddpns = not _is_blank(fields.get("embedder_name")) or (
        isinstance(config, list) and len(config) == DDPN_CONFIG_LENGTH
    )
    # ddPn08's merger writes layer 12 into any merge of plain RVC voices, also v1, and its own loader ignores that.
    if _is_blank(layer) or not is_ddpns:
        return replace(standard, encoder=encoder)
    if not (text_of(layer).isdecimal() and 1 <= int(text_of(layer)) <= _MAX_LAYER):
        raise MenuraError(
            f"{label} names {text_of(layer)[:20] or 'something else'!r} as its encoder's layer, which is no layer. "
            "Get it again from its source."
        )
    return replace(standard, encoder=encoder, layer=int(text_of(layer)))


def _is_blank(field: object) -> bool:
    return field is None or (isinstance(field, str) and not field.strip())


def speaker_names(fields: dict[str, Any], rows: int) -> tuple[str, ...]:
    """ddPn08's 'speaker_info' names them. Nothing else reliably says which rows of the speaker table were trained,
    so all are offered."""
    named = fields.get("speaker_info")
    named = named if isinstance(named, dict) else {}
    return tuple(text_of(named.get(str(row))) or str(row) for row in range(rows))
