"""Real architectures at toy sizes, and a host that keeps a record."""

import functools
import os
import zipfile

import torch

from menura.core.local_host import LocalHost
from menura.core.weights import forked_rng, stored_form
from menura.families.rvc.layout import generator_names
from menura.families.rvc.model import RvcConfig, RvcSynthesizer
from menura.nn.hifigan import DecoderConfig
from menura.nn.vits import VitsGenerator

TINY_ENCODER = "tiny"


class RecordingHost(LocalHost):
    """Asks to cancel once a report's text contains `cancel_at`."""

    def __init__(self, models, cancel_at=None, device="cpu"):
        super().__init__(device, models)
        self.reports, self.notices, self.cancel_at = [], [], cancel_at

    def report(self, text, share):
        self.reports.append(text)
        if self.cancel_at and self.cancel_at in text:
            self.cancel_requested = True

    def notify(self, text):
        self.notices.append(text)

    def said(self, words):
        return any(words in notice for notice in self.notices)


def save_tiny_encoder(folder, width=32, layers=2):
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    sizes = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": layers, "num_attention_heads": 2}
    with forked_rng():
        model = Wav2Vec2ForCTC(Wav2Vec2Config(conv_dim=[16] * 7, num_conv_pos_embeddings=16, **sizes)).eval()
    model.save_pretrained(folder)
    return model


@functools.cache
def _tiny_rvc_tensors(width, with_posterior, speakers):
    decoder = DecoderConfig(32, (10, 10, 2, 2), (16, 16, 4, 4), (3,), ((1, 3, 5),))
    sizes = {"latent": 8, "width": 8, "feed_forward": 8, "layers": 1, "speakers": speakers, "speaker_width": 4}
    config = RvcConfig(40_000, width, decoder, **sizes)
    with forked_rng():
        generator = VitsGenerator(RvcSynthesizer(config), bins=1025, posterior_layers=2)
    network = generator if with_posterior else generator.synthesizer
    return stored_form(network, generator_names(config))


def tiny_rvc_voice(width=768, with_posterior=False, speakers=3):
    """An RVC v2 40k voice in upstream's file layout, a few hundred kilobytes in size."""
    tensors = {name: tensor.half() for name, tensor in _tiny_rvc_tensors(width, with_posterior, speakers).items()}
    return {"model": tensors, "iteration": 1} if with_posterior else {"weight": tensors, "version": "v2", "f0": 1}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path)
    return path


def save_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def break_packages(folder, *names):
    """A PYTHONPATH under which these fail to import, as one built for another NumPy does."""
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise AttributeError('_ARRAY_API not found')")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
