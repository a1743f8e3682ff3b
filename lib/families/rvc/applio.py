"""Applio's own decoders, and how its files lay them out."""

import re

from ...core.errors import MenuraError
from ...nn.discriminators import DiscriminatorConfig
from ...nn.hifigan import DILATIONS, DecoderConfig
from ...nn.mrf_hifigan import MrfHifiGan
from ...nn.refinegan import RefineGan
from .layout import HIFI_GAN, PUBLISHED, choose_rates, declared_rates, hifigan_config, kernels_of
from .model import DecoderKind, Fields, Tensors

_STAGE = r"^decoder\.stages\.(\d+)\."


def _mrf_config(tensors: Tensors, fields: Fields, label: str) -> DecoderConfig:
    upsampling = kernels_of(tensors, "dec.upsamples.{}.weight_v")
    blocks = kernels_of(tensors, "dec.mrfs.0.{}.layers.0.conv1.weight_v")
    return hifigan_config(tensors, fields, len(tensors["dec.conv_pre.weight_v"]), upsampling, blocks)


MRF_HIFI_GAN = DecoderKind(
    "MRF HiFi-GAN",
    MrfHifiGan,
    parts=("mrfs", "upsamples", "conv_pre", "cond", "conv_post", "m_source", "noise_convs"),
    config=_mrf_config,
    names=lambda config: (
        (_STAGE + "upsample", r"dec.upsamples.\1"),
        (_STAGE + r"stacks\.(\d+)\.dilated\.(\d+)", r"dec.mrfs.\1.\2.layers.\3.conv1"),
        (_STAGE + r"stacks\.(\d+)\.plain\.(\d+)", r"dec.mrfs.\1.\2.layers.\3.conv2"),
        *HIFI_GAN.names(config),
    ),
    base_folder="mrf/",
)


def _refinegan_config(tensors: Tensors, fields: Fields, label: str) -> DecoderConfig:
    """Its tensors are the same at every rate, so only the file's fields or Applio's name for a base can tell."""
    entry, source = (tensors.get(f"dec.{part}.weight_v") for part in ("mel_conv", "pre_conv"))
    if entry is None or source is None or len(source) == len(entry):
        raise MenuraError(
            f"{label} has an early or altered RefineGAN decoder, which neither Menura nor today's Applio can run. "
            "Use a version of it from Applio 3.3 or later."
        )
    stages = len(kernels_of(tensors, "dec.downsample_blocks.{}.weight_v"))
    options = declared_rates(fields, stages) or [rates for rates in PUBLISHED if len(rates) == stages]
    named = re.search(r"f0G(\d\dk)", label)
    try:
        rates = choose_rates(options, tensors, {**fields, "sr": named[1]} if named else fields)
    except ValueError as error:
        raise MenuraError(
            f"{label} has the RefineGAN decoder and does not record its sample rate. Put the rate in its name as "
            "Applio does, such as f0G32k.pth, or set 'sample_rate' if it is a base."
        ) from error
    blocks = kernels_of(tensors, "dec.upsample_conv_blocks.0.blocks.{}.1.convs1.0.weight_v")
    # Applio takes nothing but the rates from a file's configuration.
    return DecoderConfig(2 * len(entry), rates, PUBLISHED.get(rates, rates), blocks, (DILATIONS,) * len(blocks))


REFINE_GAN = DecoderKind(
    "RefineGAN",
    RefineGan,
    parts=("upsample_conv_blocks", "downsample_blocks", "pre_conv", "mel_conv", "cond", "conv_post", "m_source"),
    config=_refinegan_config,
    names=lambda config: (
        (r"^decoder\.drive", "dec.m_source.merge.0"),
        (r"^decoder\.from_source", "dec.pre_conv"),
        (r"^decoder\.encoder", "dec.downsample_blocks"),
        (r"^decoder\.entry", "dec.mel_conv"),
        (_STAGE, r"dec.upsample_conv_blocks.\1."),
        (r"(?<=\d)\.merge\.", ".input_conv."),
        (r"\.gain_before", ".0.weight"),
        (r"\.block\.", ".1."),
        (r"\.gain_after", ".2.weight"),
        *HIFI_GAN.names(config),
    ),
    base_folder="refinegan/",
    discriminator=DiscriminatorConfig(periods=(2, 3, 5, 7, 11), resolution_channels=32),
)
