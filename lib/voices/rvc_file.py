"""RVC's .pth voices, as RVC WebUI and Applio read and write them."""

import io
import json
import zipfile
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

import torch
from torch import Tensor

from ..core.errors import MenuraError, UnusableFile, one_line
from ..core.files import check_format
from ..core.weights import restored, stored_form, tensors_in
from ..features.encoder_files import RVC_V1_CONTENT, RVC_V2_CONTENT
from ..features.streams import ContentStream, Inputs
from ..models.vits import VitsConfig, VitsSynthesizer
from .native import FORMAT, check_description, info_from_json
from .rvc_fields import content_stream, decode_fields, speaker_names
from .rvc_names import generator_names
from .rvc_shapes import SPECTRA, generator_config, text_of
from .voice import Voice, VoiceInfo

# Other programs ignore this field. It keeps what RVC's format has no place for, such as the pitch range.
_OWN_FIELD = "menura"
_CONTENT_BY_VERSION = {"v1": RVC_V1_CONTENT, "v2": RVC_V2_CONTENT}


def weights_of(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """A voice keeps them under 'weight', a training checkpoint under 'model'."""
    return tensors_in(checkpoint.get("weight", checkpoint.get("model", checkpoint)))


def version_of(config: VitsConfig) -> str | None:
    widths = {stream.width: version for version, stream in _CONTENT_BY_VERSION.items()}
    return widths.get(config.content_width)


def standard_content(config: VitsConfig, label: str) -> ContentStream:
    version = version_of(config)
    if version is None:
        raise MenuraError(
            f"{label} takes features of width {config.content_width}, so it comes from a fork of RVC with "
            "another encoder. Use an RVC v1 or v2 model."
        )
    return _CONTENT_BY_VERSION[version]


def decode_rvc_voice(data: bytes, label: str) -> Voice:
    fields = decode_fields(data, label)
    tensors = weights_of(fields)
    config = generator_config(tensors, fields, label)
    used = {name: tensor for name, tensor in tensors.items() if not name.startswith("enc_q.")}
    fault = f"{label} is not a whole RVC model: {{}}. Get it again from its source."
    synthesizer = restored(lambda: VitsSynthesizer(config), used, fault, generator_names(config))
    if _OWN_FIELD not in fields:
        return Voice(_inferred_info(fields, config, label), synthesizer)
    try:
        stored = dict(json.loads(fields[_OWN_FIELD]))
        check_format(stored, FORMAT, label)
        if data.startswith(b"PK") and zipfile.ZipFile(io.BytesIO(data)).testzip():  # PyTorch does not check.
            raise ValueError("it is no longer what was exported")
        info = info_from_json(stored)
        check_description(info, config)
    except (KeyError, TypeError, ValueError) as error:
        raise UnusableFile(fault, one_line(error)) from error
    return Voice(info, synthesizer)


def _inferred_info(fields: dict[str, Any], config: VitsConfig, label: str) -> VoiceInfo:
    stream = content_stream(fields, standard_content(config, label), label)
    return VoiceInfo(
        name=PurePosixPath(label).stem,
        inputs=Inputs((stream,), tracker="rmvpe" if config.pitched else None),
        speakers=speaker_names(fields, config.speakers),
        note=" ".join(filter(None, (text_of(fields.get(key)) for key in ("author", "info")))),
    )


def fits_rvc_format(voice: Voice) -> bool:
    config = voice.synthesizer.config
    return isinstance(config, VitsConfig) and version_of(config) is not None and config.sample_rate in SPECTRA


def encode_rvc_voice(voice: Voice) -> bytes:
    config = voice.synthesizer.config
    if not isinstance(config, VitsConfig) or not fits_rvc_format(voice):
        raise MenuraError(
            f"'{voice.info.name}' is not an RVC v1 or v2 voice, so RVC's .pth format cannot hold it. "
            "Export it as zip or safetensors, or train with the recipe 'rvc' and the encoder 'contentvec'."
        )
    decoder = config.decoder
    weights = stored_form(voice.synthesizer, generator_names(config))
    prior = [config.latent, config.width, config.feed_forward, config.heads, config.layers, config.kernel]
    segment_frames, dropout, block_type = 32, 0, "1"
    fields = {
        "weight": {name: tensor.detach().to("cpu", torch.float16, copy=True) for name, tensor in weights.items()},
        "config": [
            *(SPECTRA[config.sample_rate].bins, segment_frames, *prior, dropout, block_type),
            *(list(decoder.block_kernels), list(map(list, decoder.block_dilations))),
            *(list(decoder.upsample_rates), decoder.channels, list(decoder.upsample_kernels)),
            *(config.speakers, config.speaker_width, config.sample_rate),
        ],
        "f0": int(config.pitched),
        "version": version_of(config),
        "sr": f"{config.sample_rate // 1000}k",
        "info": voice.info.note,
        "vocoder": "HiFi-GAN",
        "embedder_model": voice.info.inputs.content[0].encoder,
        "speakers_id": len(voice.info.speakers),
        "model_name": voice.info.name,
        _OWN_FIELD: json.dumps({"format": FORMAT, **asdict(voice.info)}),
    }
    stream = voice.info.inputs.content[0]
    if stream.layer != standard_content(config, voice.info.name).layer:
        fields |= {"embedder_name": stream.encoder, "embedder_output_layer": stream.layer}
    data = io.BytesIO()
    torch.save(fields, data)
    return data.getvalue()
