"""Stand-ins for the published model files: synthetic weights, with the real files' types, containers and extra keys.

None of the real files has been opened. Each docstring says what its quirks rest on. The sizes are those that other
public projects pin, and tests/test_published.py holds the stand-ins to them.
"""

import json
import sys
from collections import OrderedDict
from types import SimpleNamespace
from unittest import mock

import torch

from menura.core.weights import forked_rng

from . import reference
from .standins import save

BYTES = {
    "encoders/hubert_base.pt": 189_507_909,
    "encoders/hubert_base/pytorch_model.bin": 189_206_711,
    "encoders/contentvec/pytorch_model.bin": 378_342_945,
    "pitch/rmvpe.pt": 181_184_272,
    "bases/f0G40k.pth": 73_106_273,
    "bases/f0D40k.pth": 142_875_703,
    "separators/hdemucs_high_trained.pt": 334_697_255,
}


def save_contentvec(models):
    """The keys are those of fairseq's Trainer.state_dict. Many projects report that PyTorch's safe loader stops at
    fairseq's Dictionary, and at nothing else. The size leaves room for float16 only, and for no optimizer."""

    def refuse(self, state):
        raise AssertionError("pickled code ran")

    home = "fairseq.data.dictionary"
    dictionary = type("Dictionary", (), {"__module__": home, "__setstate__": refuse})()
    dictionary.symbols = ["<s>", "<pad>", "</s>", "<unk>", *map(str, range(500))]
    dictionary.indices = {symbol: index for index, symbol in enumerate(dictionary.symbols)}
    content = {
        "args": None,
        "cfg": {"model": {"_name": "hubert", "label_rate": 50.0}, "task": {"normalize": False}},
        "model": OrderedDict(reference.weights("hubert_fairseq")),
        "criterion": None,
        "optimizer_history": [{"optimizer_name": "FP16Optimizer", "lr_scheduler_state": {"best": None}}],
        "task_state": {"dictionaries": [dictionary]},
        "extra_state": {"metrics": OrderedDict(), "previous_training_time": 1.0},
    }
    fairseq = dict.fromkeys(("fairseq", "fairseq.data", home), SimpleNamespace(Dictionary=type(dictionary)))
    with mock.patch.dict(sys.modules, fairseq):
        return save(models / "encoders/hubert_base.pt", content)


def save_converted_contentvec(models, name):
    """RVC WebUI's 'hubert_base' and Applio's 'contentvec'. Both load it as a HubertModel with a final_proj added, so it
    has that and the unused masked_spec_embed. By their sizes, the first is float16 and the second float32."""
    folder, dtype = models / "encoders" / name, torch.float32 if name == "contentvec" else torch.float16
    weights = OrderedDict((key, value.to(dtype)) for key, value in reference.weights("hubert_transformers").items())
    config = reference.manifest("hubert_transformers")["config"]
    config |= {"architectures": ["HubertModelWithFinalProj"], "model_type": "hubert", "mask_time_prob": 0.05}
    save(folder / "pytorch_model.bin", weights)
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "pytorch_model.bin"


def rmvpe_weights():
    """A bare state dict, as both programs load it. By its size it is float16, and by public accounts that cast took
    in batch norm's counters, which had passed 65,504 and so became infinite."""
    return OrderedDict(
        (name, (torch.tensor(100_000) if name.endswith("num_batches_tracked") else value).half())
        for name, value in reference.weights("rmvpe").items()
    )


def save_rmvpe(models):
    return save(models / "pitch/rmvpe.pt", rmvpe_weights())


def save_bases(models):
    """Both programs read the key 'model'. The others are those of RVC's checkpoints, less the optimizer, for which
    the sizes leave no room. They are float16 by the same sizes."""
    return [
        save(
            models / f"bases/f0{half}40k.pth", {"model": reference.weights(name), "iteration": 1, "learning_rate": 1e-4}
        )
        for half, name in (("G", "generator_v2_40k_f0"), ("D", "discriminator_v2"))
    ]


def torchaudios_demucs():
    from torchaudio.models import hdemucs_high

    with forked_rng():
        network = hdemucs_high(["drums", "bass", "other", "vocals"]).eval()
        # As they start, the residual branches are scaled to nearly nothing and every norm is alike.
        for vector in (weight for weight in network.parameters() if weight.ndim == 1):
            vector.data += 0.3 * torch.randn_like(vector)
    return network


def save_demucs(models):
    """torchaudio loads the file strictly into this network, so it is its bare state dict; in float32, by its size."""
    return save(models / "separators/hdemucs_high_trained.pt", torchaudios_demucs().state_dict())
