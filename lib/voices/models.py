"""Trained models that are not voices: vocoders, and speech models, which hold their vocoder."""

import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import nn

from ..audio.spectra import MelConfig
from ..core.errors import MenuraError, UnusableFile, one_line
from ..core.files import check_format, file_stamp, short_digest
from ..core.host import Host
from ..core.tensor_files import decode_tensors, encode_tensors, read_metadata
from ..core.weights import restored, stored_form
from ..models.speedy_speech import SpeechConfig, TextToSpeech
from ..models.vocoder import Vocoder, VocoderConfig

FORMAT = 1
RESULT_NAME = "model.safetensors"
KINDS = {"voice": "a voice", "vocoder": "a vocoder", "speech": "a speech model", "checkpoint": "a training checkpoint"}

Network = TypeVar("Network", Vocoder, TextToSpeech)


class Model(nn.Module, Generic[Network]):
    """`path` is the file that it was read from, and `key` its name among the host's networks."""

    kind: ClassVar[str]
    _classes: ClassVar[tuple[Any, Any]]

    def __init__(self, network: Network, name: str, note: str = "") -> None:
        super().__init__()
        self.network: Network = network
        self.name, self.note = name, note
        self.key = f"{self.kind}-{secrets.token_hex(8)}"
        self.path: Path | None = None
        self.eval()

    def placed(self, host: Host) -> Network:
        return host.resident(self.key, f"the model {self.name}", lambda: self).network

    def describe(self) -> dict[str, Any]:
        facts = {"kind": self.kind, "name": self.name, "note": self.note}
        return facts | {"network": asdict(self.network.config)}

    def encode(self) -> bytes:
        return encode_tensors(stored_form(self.network), {"format": FORMAT, **self.describe()})

    @classmethod
    def load(cls, path: Path) -> Self:
        """From its file, or its run's folder."""
        path = model_file(path)
        if not path.is_file():
            raise MenuraError(f"There is no file {path}. Check the path, and that its training has finished.")
        with torch.inference_mode(False):
            tensors, metadata = decode_tensors(path.read_bytes(), path.name)
        if metadata.get("kind") != cls.kind:
            found = KINDS.get(str(metadata.get("kind")), "some other model")
            raise MenuraError(f"{path.name} is {found}, not {KINDS[cls.kind]}. Choose another file.")
        check_format(metadata, FORMAT, path.name)
        fault, (config_class, network_class) = f"{path.name} is damaged: {{}}. Get or train it again.", cls._classes
        try:
            config = config_class(**metadata["network"])
            if isinstance(config, SpeechConfig) and not config.vocoder:
                raise ValueError("it has no vocoder")
            network = restored(lambda: network_class(config), tensors, fault)
            model = cls(network, str(metadata["name"]), str(metadata["note"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UnusableFile(fault, one_line(error)) from error
        model.path = path
        return model

    @classmethod
    def shared(cls, host: Host, path: Path) -> Self:
        """The host's copy, which is read again only if the file has changed."""
        file = model_file(path)
        key = f"{cls.kind}-{short_digest(file_stamp(file) if file.is_file() else None)}"
        model = host.resident(key, f"the model {file.name}", lambda: cls.load(path))
        model.key = key
        return model


class VocoderModel(Model[Vocoder]):
    kind = "vocoder"
    _classes = (VocoderConfig, Vocoder)

    def check_fits(self, mel: MelConfig, whose: str) -> None:
        own, wanted = asdict(self.network.config.mel), asdict(mel)
        if differing := [name for name in own if own[name] != wanted[name]]:
            listed = ", ".join(f"{name} {own[name]} against {wanted[name]}" for name in differing)
            raise MenuraError(
                f"The vocoder '{self.name}' and {whose} differ in their mel settings: {listed}. "
                "Use a vocoder that was trained with the same 'sample_rate' and 'mel_bands'."
            )


class SpeechModel(Model[TextToSpeech]):
    kind = "speech"
    _classes = (SpeechConfig, TextToSpeech)


def model_file(path: Path) -> Path:
    return path / RESULT_NAME if path.is_dir() else path


def kind_of(path: Path) -> str | None:
    """From a file's header alone. None for files that Menura did not write."""
    return read_metadata(path).get("kind") if path.suffix.lower() == ".safetensors" and path.is_file() else None
