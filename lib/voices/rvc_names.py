"""How RVC's files name the tensors of our networks."""

from ..core.weights import Renaming
from ..models.vits import VitsConfig

CRITIC_NAMES: Renaming = (
    ("^members", "discriminators"),
    (r"\.layers\.", ".convs."),
    (r"\.score\.", ".conv_post."),
)

_PRIOR_LAYER = r"^prior\.layers\.(\d+)\."
_NORM_PARTS = {"weight": "gamma", "bias": "beta"}


def generator_names(config: VitsConfig) -> Renaming:
    """For a VitsSynthesizer, or a VitsGenerator with its posterior."""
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
