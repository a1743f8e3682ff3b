"""How RVC's files lay out our networks: the tensors' names, and the configuration that their shapes give away.

A file's own fields are often missing or wrong.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from torch import Tensor

from ...audio.spectra import MelConfig
from ...core.errors import MenuraError, one_line
from ...core.weights import Renaming
from ...nn.discriminators import DiscriminatorConfig
from ...nn.hifigan import DILATIONS, UPSAMPLING, DecoderConfig, Upsampling
from .model import RvcConfig

Tensors = Mapping[str, Tensor]

SPECTRA = {
    32_000: MelConfig(32_000, fft=1024, hop=320, bands=80),
    40_000: MelConfig(40_000, fft=2048, hop=400, bands=125),
    48_000: MelConfig(48_000, fft=2048, hop=480, bands=128),
}


_PUBLISHED = (
    *(UPSAMPLING[rate] for rate in SPECTRA),
    Upsampling((10, 4, 2, 2, 2), (16, 16, 4, 4, 4)),
    Upsampling((10, 6, 2, 2, 2), (16, 16, 4, 4, 4)),
)
_CONFIG_DILATIONS, _CONFIG_RATES = 11, 12
# ddPn08's trainer puts the content's width before the sample rate, which stays last.
_CONFIG_LENGTH, DDPN_CONFIG_LENGTH = 18, 19

_HIFI_GAN_PARTS = {"conv_pre", "cond", "ups", "resblocks", "conv_post", "m_source", "noise_convs"}
_OTHER_DECODER = "a voice with the {} decoder, which Menura cannot run. Use a HiFi-GAN version of it"
# By the start of a tensor name that gives each away: what the file is, and what to do.
_LOOKALIKES: dict[str | tuple[str, ...], str] = {
    "discriminators.": "a discriminator, the half of a training pair that holds no voice. Use the G file",
    "dec.mrfs.": _OTHER_DECODER.format("MRF HiFi-GAN"),
    "dec.upsample_conv_blocks.": _OTHER_DECODER.format("RefineGAN"),
    "dec.conformers.": _OTHER_DECODER.format("RingFormer"),
    ("enc_p.enc_.", "enc_p.f0_emb."): "a so-vits-svc model. Use so-vits-svc, or get an RVC version of the voice",
    "feature_extractor.": "a content encoder, not a voice. Put it in the encoders folder",
    "unet.encoder.": "the pitch tracker RMVPE, not a voice. Put it in the pitch folder",
}


def text_of(field: object) -> str:
    """Empty for anything but text or a small number: printing a stranger's nested lists may never end."""
    is_plain = isinstance(field, str) or (isinstance(field, int) and abs(field) < 2**63)
    return str(field)[:500] if is_plain else ""


def _series(tensors: Tensors, pattern: str) -> list[Tensor]:
    names = takewhile(tensors.__contains__, map(pattern.format, count()))
    return [tensors[name] for name in names]


def _refuse_lookalikes(tensors: Tensors, fields: Mapping[str, Any], label: str) -> None:
    for start, what in _LOOKALIKES.items():
        if any(name.startswith(start) for name in tensors):
            raise MenuraError(f"{label} is {what}.")
    if text_of(fields.get("version")) == "voras_beta":
        raise MenuraError(f"{label} is {_OTHER_DECODER.format('VoRAS')}.")
    # The field may be wrong, so it counts only where the tensors are not HiFi-GAN's.
    decoder = text_of(fields.get("vocoder")) or "HiFi-GAN"
    parts = {name.split(".")[1] for name in tensors if name.startswith("dec.")}
    if decoder != "HiFi-GAN" and not ("ups" in parts and parts <= _HIFI_GAN_PARTS):
        raise MenuraError(f"{label} is {_OTHER_DECODER.format(decoder[:40])}.")
    if "enc_p.emb_phone.weight" not in tensors:
        raise MenuraError(f"{label} is some other model, not an RVC voice. Choose a voice's .pth or zip.")


def _declared(fields: Mapping[str, Any], position: int) -> Any:
    config = fields.get("config")
    if isinstance(config, list | tuple) and len(config) in (_CONFIG_LENGTH, DDPN_CONFIG_LENGTH):
        return config[position]
    return None


def _whole_numbers(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length and all(type(item) is int for item in value)


def _upsampling(tensors: Tensors, fields: Mapping[str, Any]) -> Upsampling:
    """Strides are not stored, but the kernels, the source's kernels and the spectrum's size narrow them down."""
    kernels = tuple(weight.shape[2] for weight in _series(tensors, "dec.ups.{}.weight_v"))
    source_kernels = [weight.shape[2] for weight in _series(tensors, "dec.noise_convs.{}.weight")]

    def fits(option: Upsampling) -> bool:
        later = [math.prod(option.rates[index:]) for index in range(1, len(kernels))]
        return option.kernels == kernels and source_kernels in ([], [2 * stride for stride in later] + [1])

    options = list(filter(fits, _PUBLISHED))
    rates = _declared(fields, _CONFIG_RATES)
    if not options and _whole_numbers(rates, len(kernels)):
        options = list(filter(fits, [Upsampling(tuple(rates), kernels)]))
    if len(options) > 1 and "enc_q.pre.weight" in tensors:
        bins = tensors["enc_q.pre.weight"].shape[1]
        options = [option for option in options if SPECTRA[option.sample_rate].bins == bins]
    for stated in (_declared(fields, -1), fields.get("sr")):
        named = [item for item in options if text_of(stated).replace("k", "000") == str(item.sample_rate)]
        options = named or options
    if len(options) != 1:
        raise ValueError("its sample rate cannot be told from its tensors or its fields")
    return options[0]


def _block_dilations(fields: Mapping[str, Any], stacks: int) -> Sequence[Sequence[int]]:
    stated = _declared(fields, _CONFIG_DILATIONS)
    if isinstance(stated, list | tuple) and len(stated) == stacks and all(_whole_numbers(row, 3) for row in stated):
        return tuple(map(tuple, stated))
    return (DILATIONS,) * stacks


def generator_config(tensors: Tensors, fields: Mapping[str, Any], label: str) -> RvcConfig:
    _refuse_lookalikes(tensors, fields, label)
    try:
        upsampling = _upsampling(tensors, fields)
        blocks = _series(tensors, "dec.resblocks.{}.convs1.0.weight_v")
        kernels = tuple(weight.shape[2] for weight in blocks[: len(blocks) // len(upsampling.rates)])
        channels, latent, _ = tensors["dec.conv_pre.weight"].shape
        feed_forward, width, kernel = tensors["enc_p.encoder.ffn_layers.0.conv_1.weight"].shape
        offsets = _series(tensors, "enc_p.encoder.attn_layers.{}.emb_rel_k")
        speakers, speaker_width = tensors["emb_g.weight"].shape
        dilations = _block_dilations(fields, len(kernels))
        return RvcConfig(
            sample_rate=upsampling.sample_rate,
            content_width=tensors["enc_p.emb_phone.weight"].shape[1],
            decoder=DecoderConfig(channels, upsampling.rates, upsampling.kernels, kernels, dilations),
            pitched="enc_p.emb_pitch.weight" in tensors,
            latent=latent,
            width=width,
            feed_forward=feed_forward,
            heads=width // offsets[0].shape[2],
            layers=len(offsets),
            kernel=kernel,
            speakers=speakers,
            speaker_width=speaker_width,
        )
    except (LookupError, ValueError, ZeroDivisionError) as error:
        reason = f"the tensor {error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise MenuraError(f"{label} is not a whole RVC model: {reason}. Get it again from its source.") from error


def posterior_layers(tensors: Tensors) -> int:
    """0 for a finished voice, which has no posterior encoder."""
    return len(_series(tensors, "enc_q.enc.in_layers.{}.weight_v"))


def discriminator_config(tensors: Tensors, label: str) -> DiscriminatorConfig:
    members = len(_series(tensors, "discriminators.{}.conv_post.weight_v"))
    if members < 2:
        raise MenuraError(f"{label} is not an RVC discriminator. Choose the D file that came with the base.")
    scale, period = (
        tuple(len(weight) for weight in _series(tensors, f"discriminators.{member}.convs.{{}}.weight_v"))
        for member in (0, 1)
    )
    return DiscriminatorConfig(DiscriminatorConfig().periods[: members - 1], period, scale)


DISCRIMINATOR_NAMES: Renaming = (
    ("^members", "discriminators"),
    (r"\.layers\.", ".convs."),
    (r"\.score\.", ".conv_post."),
)

_PRIOR_LAYER = r"^prior\.layers\.(\d+)\."
_NORM_PARTS = {"weight": "gamma", "bias": "beta"}


def generator_names(config: RvcConfig) -> Renaming:
    """For a RvcSynthesizer, or a VitsGenerator with its posterior."""
    stacks = len(config.decoder.block_kernels)
    return (
        (r"^synthesizer\.", ""),
        (r"^speakers", "emb_g"),
        (r"^prior\.from_content", "enc_p.emb_phone"),
        (r"^prior\.from_pitch", "enc_p.emb_pitch"),
        (_PRIOR_LAYER + r"attention\.offset_(k|v)\w+", r"enc_p.encoder.attn_layers.\1.emb_rel_\2"),
        (_PRIOR_LAYER + r"attention\.(\w)\w+", r"enc_p.encoder.attn_layers.\1.conv_\2"),
        (_PRIOR_LAYER + "attention_norm", r"enc_p.encoder.norm_layers_1.\1"),
        (_PRIOR_LAYER + "output_norm", r"enc_p.encoder.norm_layers_2.\1"),
        (r"(norm_layers_\d\.\d+\.)(\w+)", lambda found: found[1] + _NORM_PARTS[found[2]]),
        (_PRIOR_LAYER + "expand", r"enc_p.encoder.ffn_layers.\1.conv_1"),
        (_PRIOR_LAYER + "contract", r"enc_p.encoder.ffn_layers.\1.conv_2"),
        (r"^prior", "enc_p"),
        (r"^posterior", "enc_q"),
        # RVC counts each channel reversal as a step of the flow.
        (r"^flow\.couplings\.(\d+)", lambda found: f"flow.flows.{2 * int(found[1])}"),
        (r"\.stack\.gates", ".enc.in_layers"),
        (r"\.stack\.mixers", ".enc.res_skip_layers"),
        (r"\.stack\.from_speaker", ".enc.cond_layer"),
        (r"^decoder\.source\.drive", "dec.m_source.l_linear"),
        (r"^decoder\.entry", "dec.conv_pre"),
        (r"^decoder\.from_speaker", "dec.cond"),
        (r"^decoder\.to_audio", "dec.conv_post"),
        (r"^decoder\.stages\.(\d+)\.upsample", r"dec.ups.\1"),
        (r"^decoder\.stages\.(\d+)\.from_source", r"dec.noise_convs.\1"),
        (
            r"^decoder\.stages\.(\d+)\.stacks\.(\d+)",
            lambda found: f"dec.resblocks.{int(found[1]) * stacks + int(found[2])}",
        ),
        (r"\.dilated\.", ".convs1."),
        (r"\.plain\.", ".convs2."),
        (r"\.entry\.", ".pre."),
        (r"\.to_gaussian\.", ".proj."),
        (r"\.to_shift\.", ".post."),
    )
