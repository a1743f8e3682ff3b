"""How RVC's files lay out our networks: the tensors' names, and the configuration that their shapes give away.

A file's own fields are often missing or wrong.
"""

import math
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any

from ...audio.sound import FRAME_RATE
from ...audio.spectra import MelConfig
from ...core.errors import MenuraError, one_line
from ...core.weights import Renaming
from ...nn.discriminators import DiscriminatorConfig
from ...nn.hifigan import DILATIONS, UPSAMPLING, DecoderConfig, HifiGanDecoder
from .model import DECODERS, STANDARD_DECODER, DecoderKind, Fields, RvcConfig, Tensors

Rates = tuple[int, ...]

SPECTRA = {
    24_000: MelConfig(24_000, fft=1024, hop=240, bands=80),
    32_000: MelConfig(32_000, fft=1024, hop=320, bands=80),
    40_000: MelConfig(40_000, fft=2048, hop=400, bands=125),
    48_000: MelConfig(48_000, fft=2048, hop=480, bands=128),
}
# Only Applio has 24 kHz.
V2_UPSAMPLING = {rate: UPSAMPLING[rate] for rate in SPECTRA} | {24_000: ((10, 6, 2, 2), (20, 12, 4, 4))}
# The upsampling kernels by their rates, with version 1's at 32 and 48 kHz.
PUBLISHED: dict[Rates, Rates] = dict(V2_UPSAMPLING.values())
PUBLISHED |= dict.fromkeys([(10, 4, 2, 2, 2), (10, 6, 2, 2, 2)], (16, 16, 4, 4, 4))
_CONFIG_DILATIONS, _CONFIG_RATES = 11, 12
# ddPn08's trainer puts the content's width before the sample rate, which stays last.
_CONFIG_LENGTH, DDPN_CONFIG_LENGTH = 18, 19

_OTHER_DECODER = "a voice with the {} decoder, which Menura cannot run. Use a HiFi-GAN version of it"
# By the start of a tensor name that gives each away: what the file is, and what to do.
_LOOKALIKES: dict[str | tuple[str, ...], str] = {
    "discriminators.": "a discriminator, the half of a training pair that holds no voice. Use the G file",
    "dec.conformers.": _OTHER_DECODER.format("RingFormer"),
    ("enc_p.enc_.", "enc_p.f0_emb."): "a so-vits-svc model. Use so-vits-svc, or get an RVC version of the voice",
    "feature_extractor.": "a content encoder, not a voice. Put it in the encoders folder",
    "unet.encoder.": "the pitch tracker RMVPE, not a voice. Put it in the pitch folder",
}


def text_of(field: object) -> str:
    """Empty for anything but text or a small number: printing a stranger's nested lists may never end."""
    is_plain = isinstance(field, str) or (isinstance(field, int) and abs(field) < 2**63)
    return str(field)[:500] if is_plain else ""


def _shapes(tensors: Tensors, pattern: str) -> list[Sequence[int]]:
    """Of a numbered series."""
    return [tensors[name].shape for name in takewhile(tensors.__contains__, map(pattern.format, count()))]


def kernels_of(tensors: Tensors, pattern: str) -> tuple[int, ...]:
    return tuple(shape[2] for shape in _shapes(tensors, pattern))


def _decoder_kind(tensors: Tensors, fields: Fields, label: str) -> DecoderKind:
    """Refuses whatever only looks like a voice."""
    for start, what in _LOOKALIKES.items():
        if any(name.startswith(start) for name in tensors):
            raise MenuraError(f"{label} is {what}.")
    if text_of(fields.get("version")) == "voras_beta":
        raise MenuraError(f"{label} is {_OTHER_DECODER.format('VoRAS')}.")
    # The field may be wrong, so it counts only where the tensors are not those of a known decoder.
    named = text_of(fields.get("vocoder")) or STANDARD_DECODER
    parts = {name.split(".")[1] for name in tensors if name.startswith("dec.")}
    found = next((kind for kind in DECODERS.values() if kind.parts[0] in parts), None)
    if named not in DECODERS and not (found and parts <= set(found.parts)):
        raise MenuraError(f"{label} is {_OTHER_DECODER.format(named[:40])}.")
    if "enc_p.emb_phone.weight" not in tensors:
        raise MenuraError(f"{label} is some other model, not an RVC voice. Choose a voice's .pth or zip.")
    return found or DECODERS[named]


def config_field(fields: Fields) -> Sequence[Any]:
    """All None if it is missing or senseless."""
    config, lengths = fields.get("config"), (_CONFIG_LENGTH, DDPN_CONFIG_LENGTH)
    return config if isinstance(config, list | tuple) and len(config) in lengths else [None] * _CONFIG_LENGTH


def _whole_numbers(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length and all(type(item) is int for item in value)


def declared_rates(fields: Fields, stages: int) -> list[Rates]:
    rates = config_field(fields)[_CONFIG_RATES]
    return [tuple(rates)] if _whole_numbers(rates, stages) else []


def choose_rates(options: list[Rates], tensors: Tensors, fields: Fields) -> Rates:
    """Among upsampling rates that fit the decoder, by the spectrum's size and then by the stated sample rate."""
    found = {math.prod(rates) * FRAME_RATE: rates for rates in options}
    if len(found) > 1 and "enc_q.pre.weight" in tensors:
        found = {rate: found[rate] for rate in found if SPECTRA[rate].bins == tensors["enc_q.pre.weight"].shape[1]}
    for stated in (config_field(fields)[-1], fields.get("sr")):
        found = {rate: found[rate] for rate in found if text_of(stated).replace("k", "000") == str(rate)} or found
    if len(found) != 1:
        raise ValueError("its sample rate cannot be told from its tensors or its fields")
    return found.popitem()[1]


def hifigan_config(tensors: Tensors, fields: Fields, channels: int, kernels: Rates, blocks: Rates) -> DecoderConfig:
    """Strides are not stored, but the upsampling `kernels` and the source's kernels narrow them down."""

    def fits(rates: Rates) -> bool:
        doubled_strides = (2 * math.prod(rates[index:]) for index in range(1, len(rates)))
        return kernels_of(tensors, "dec.noise_convs.{}.weight") in ((), (*doubled_strides, 1))

    options = [rates for rates in PUBLISHED if PUBLISHED[rates] == kernels and fits(rates)]
    rates = choose_rates(options or list(filter(fits, declared_rates(fields, len(kernels)))), tensors, fields)
    rows = config_field(fields)[_CONFIG_DILATIONS]
    if not (isinstance(rows, list | tuple) and len(rows) == len(blocks) and all(_whole_numbers(r, 3) for r in rows)):
        rows = [DILATIONS] * len(blocks)
    return DecoderConfig(channels, rates, kernels, blocks, tuple(map(tuple, rows)))


def _standard_config(tensors: Tensors, fields: Fields, label: str) -> DecoderConfig:
    channels, kernels = len(tensors["dec.conv_pre.weight"]), kernels_of(tensors, "dec.ups.{}.weight_v")
    blocks = kernels_of(tensors, "dec.resblocks.{}.convs1.0.weight_v")
    return hifigan_config(tensors, fields, channels, kernels, blocks[: len(blocks) // max(len(kernels), 1)])


def generator_config(tensors: Tensors, fields: Fields, label: str) -> RvcConfig:
    kind = _decoder_kind(tensors, fields, label)
    try:
        decoder = kind.config(tensors, fields, label)
        feed_forward, width, kernel = tensors["enc_p.encoder.ffn_layers.0.conv_1.weight"].shape
        offsets = _shapes(tensors, "enc_p.encoder.attn_layers.{}.emb_rel_k")
        speakers, speaker_width = tensors["emb_g.weight"].shape
        content_width, latent = tensors["enc_p.emb_phone.weight"].shape[1], len(tensors["enc_p.proj.weight"]) // 2
        prior = (latent, width, feed_forward, width // offsets[0][2], len(offsets), kernel)
        rate, pitched = decoder.sample_rate, "enc_p.emb_pitch.weight" in tensors
        return RvcConfig(rate, content_width, decoder, pitched, *prior, speakers, speaker_width, kind.name)
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        reason = f"the tensor {error} is missing" if isinstance(error, KeyError) else one_line(error)
        whole = f"a whole RVC model with the {kind.name} decoder"
        raise MenuraError(f"{label} is not {whole}: {reason}. Get it again from its source.") from error


def posterior_layers(tensors: Tensors) -> int:
    """0 for a finished voice, which has no posterior encoder."""
    return len(_shapes(tensors, "enc_q.enc.in_layers.{}.weight_v"))


def discriminator_config(tensors: Tensors, label: str) -> DiscriminatorConfig:
    firsts = _shapes(tensors, "discriminators.{}.convs.0.weight_v")
    # A period discriminator's kernels are one column wide; those after them take spectrograms.
    periods = DiscriminatorConfig.periods[: sum(tuple(shape[3:]) == (1,) for shape in firsts)]
    if not periods:
        raise MenuraError(f"{label} is not an RVC discriminator. Choose the D file that came with the base.")
    scale, period, resolution = (
        tuple(shape[0] for shape in _shapes(tensors, f"discriminators.{member}.convs.{{}}.weight_v"))
        for member in (0, 1, len(periods) + 1)
    )
    return DiscriminatorConfig(periods, period, scale, *resolution[:1])


DISCRIMINATOR_NAMES: Renaming = (("^members", "discriminators"), ("layers", "convs"), ("score", "conv_post"))
_PRIOR_LAYER = r"^prior\.layers\.(\d+)\."


def generator_names(config: RvcConfig) -> Renaming:
    """For a RvcSynthesizer, or a VitsGenerator with its posterior."""
    return (
        (r"^synthesizer\.", ""),
        (r"^speakers", "emb_g"),
        (r"^prior\.from_content", "enc_p.emb_phone"),
        (r"^prior\.from_pitch", "enc_p.emb_pitch"),
        (_PRIOR_LAYER + r"attention\.offset_(k|v)\w+", r"enc_p.encoder.attn_layers.\1.emb_rel_\2"),
        (_PRIOR_LAYER + r"attention\.(\w)\w+", r"enc_p.encoder.attn_layers.\1.conv_\2"),
        (r"_norm\.weight", "_norm.gamma"),
        (r"_norm\.bias", "_norm.beta"),
        (_PRIOR_LAYER + "attention_norm", r"enc_p.encoder.norm_layers_1.\1"),
        (_PRIOR_LAYER + "output_norm", r"enc_p.encoder.norm_layers_2.\1"),
        (_PRIOR_LAYER + "expand", r"enc_p.encoder.ffn_layers.\1.conv_1"),
        (_PRIOR_LAYER + "contract", r"enc_p.encoder.ffn_layers.\1.conv_2"),
        (r"^prior", "enc_p"),
        (r"^posterior", "enc_q"),
        # RVC counts each channel reversal as a step of the flow.
        (r"^flow\.couplings\.(\d+)", lambda found: f"flow.flows.{2 * int(found[1])}"),
        (r"\.stack\.gates", ".enc.in_layers"),
        (r"\.stack\.mixers", ".enc.res_skip_layers"),
        (r"\.stack\.from_speaker", ".enc.cond_layer"),
        *DECODERS[config.decoder_kind].names(config.decoder),
        (r"\.entry\.", ".pre."),
        (r"\.to_gaussian\.", ".proj."),
        (r"\.to_shift\.", ".post."),
    )


def _standard_names(config: DecoderConfig) -> Renaming:
    stage, blocks = r"^decoder\.stages\.(\d+)\.", len(config.block_kernels)
    return (
        (r"^decoder\.source\.drive", "dec.m_source.l_linear"),
        (r"^decoder\.entry", "dec.conv_pre"),
        (r"^decoder\.from_speaker", "dec.cond"),
        (r"^decoder\.to_audio", "dec.conv_post"),
        (stage + "upsample", r"dec.ups.\1"),
        (stage + "from_source", r"dec.noise_convs.\1"),
        (stage + r"stacks\.(\d+)", lambda found: f"dec.resblocks.{int(found[1]) * blocks + int(found[2])}"),
        (r"\.dilated\.", ".convs1."),
        (r"\.plain\.", ".convs2."),
    )


_STANDARD_PARTS = ("ups", "resblocks", "conv_pre", "cond", "conv_post", "m_source", "noise_convs")
HIFI_GAN = DecoderKind(STANDARD_DECODER, HifiGanDecoder, _STANDARD_PARTS, _standard_config, _standard_names)
