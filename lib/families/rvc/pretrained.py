"""The pretrained generator and discriminator that an RVC run starts from."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from ...audio.sound import FRAME_RATE, Samples
from ...core.errors import MenuraError
from ...core.host import Host
from ...core.published import mention_if_unpinned, obtain, opening, webui_file
from ...core.tensor_files import read_checkpoint
from ...core.weights import load_network
from ...nn.discriminators import DiscriminatorConfig, MultiPeriodDiscriminator
from ...nn.synthesizer import Frames
from ...nn.vits import VitsGenerator
from . import layout
from .layout import SPECTRA
from .model import RvcSynthesizer
from .pth import weights_of

BASE_RATES = (32_000, 40_000, 48_000)
_SHA256 = {
    "f0G32k.pth": "2332611297b8d88c7436de8f17ef5f07a2119353e962cd93cda5806d59a1133d",
    "f0D32k.pth": "bd7134e7793674c85474d5145d2d982e3c5d8124fc7bb6c20f710ed65808fa8a",
    "f0G40k.pth": "3b2c44035e782c4b14ddc0bede9e2f4a724d025cd073f736d4f43708453adfcb",
    "f0D40k.pth": "6b6ab091e70801b28e3f41f335f2fc5f3f35c75b39ae2628d419644ec2b0fa09",
    "f0G48k.pth": "b5d51f589cc3632d4eae36a315b4179397695042edc01d15312e1bddc2b764a4",
    "f0D48k.pth": "2269b73c7a4cf34da09aea99274dabf99b2ddb8a42cbfb065fb3c0aa9a2fc748",
}
_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors")
_PUBLISHED = {name: webui_file("bases", f"pretrained_v2/{name}", sha256) for name, sha256 in _SHA256.items()}


def published_base(rate: int) -> str:
    return f"f0G{rate // 1000}k.pth"


def is_available(host: Host, name: str) -> bool:
    return name in _PUBLISHED or host.find_model("bases", name) is not None


def _locate(host: Host, name: str) -> Path:
    path = obtain(host, _PUBLISHED[name]) if name in _PUBLISHED else host.find_model("bases", name)
    if path is None or not path.is_file():
        raise MenuraError(f"There is no base file {name!r}. Put it in {host.model_folder('bases')}")
    return path


def discriminator_for(host: Host, generator: str) -> str:
    """The name that has a D in place of one of the generator's Gs."""
    start = max(generator.rfind("/"), generator.rfind("\\")) + 1
    for letter in re.finditer("[Gg]", generator[start:]):
        place = start + letter.start()
        name = generator[:place] + ("D" if letter[0] == "G" else "d") + generator[place + 1 :]
        if is_available(host, name):
            return name
    raise MenuraError(
        f"The base {generator!r} has no D file of a matching name beside it. "
        "Put it there, or name it in 'base_discriminator'."
    )


@dataclass(frozen=True)
class Pretrained:
    """Pretrained files carry no configuration, so rate, version and sizes are read from their shapes."""

    names: tuple[str, str]
    generator: VitsGenerator
    discriminator: MultiPeriodDiscriminator
    discriminator_config: DiscriminatorConfig


def read_base(host: Host, name: str, d_name: str | None, rate: int | None = None, quiet: bool = False) -> Pretrained:
    """`rate` decides where the shapes leave a choice. Unless `quiet`, it says if a published file was replaced."""
    path = _locate(host, name)
    with opening(path, *_pins("G")) as pinned:
        generator = _read_generator(path, pinned, rate)
    d_name = d_name or discriminator_for(host, name)
    path = _locate(host, d_name)
    with opening(path, *_pins("D")) as pinned:
        weights = weights_of(read_checkpoint(path, pinned))
        config = layout.discriminator_config(weights, path.name)
        build = functools.partial(MultiPeriodDiscriminator, config)
        discriminator = load_network(build, weights, _fault(path), layout.DISCRIMINATOR_NAMES, pinned)
    for published in () if quiet else filter(_PUBLISHED.__contains__, (name, d_name)):
        mention_if_unpinned(host, _PUBLISHED[published], _locate(host, published))
    return Pretrained((name, d_name), generator, discriminator, config)


def _pins(half: str) -> list[str]:
    return [sha256 for name, sha256 in _SHA256.items() if half in name]


def _read_generator(path: Path, pinned: bool, rate: int | None) -> VitsGenerator:
    fields = read_checkpoint(path, pinned)
    weights = weights_of(fields)
    config = layout.generator_config(weights, {"sr": rate} | fields, path.name)
    if not (layers := layout.posterior_layers(weights)):
        raise MenuraError(f"{path.name} has no posterior encoder, so it is not a G file. Get it again.")
    if config.sample_rate not in SPECTRA:
        raise MenuraError(f"{path.name} runs at {config.sample_rate} Hz. Use a base of 24, 32, 40 or 48 kHz.")
    bins, names = SPECTRA[config.sample_rate].bins, layout.generator_names(config)
    return load_network(
        lambda: VitsGenerator(RvcSynthesizer(config), bins, layers), weights, _fault(path), names, pinned
    )


def _fault(path: Path) -> str:
    return f"The base {path.name} is not whole: {{}}. Get it again from its source."


def base_checks(host: Host) -> dict[str, Callable[..., str]]:
    placed = (path.name for path in sorted(host.model_folder("bases").glob("*G*")) if path.suffix.lower() in _SUFFIXES)
    # A name such as D_TITAN-G.pth has both letters.
    names = (name for name in (*map(published_base, BASE_RATES), *placed) if not re.match(r"(f0)?D[_\d]", name))
    return {f"Base {name}": functools.partial(_check_base, name) for name in names}


def _check_base(name: str, host: Host, speech: Samples) -> str:
    base, count = read_base(host, name, None), FRAME_RATE // 5
    synthesizer = host.resident(name, f"the base {name}", lambda: base.generator).synthesizer
    f0, content = torch.full((1, count), 150.0), torch.zeros(1, count, synthesizer.config.content_width)
    frames = Frames(content, f0, f0.sign(), torch.zeros_like(f0), torch.zeros(1, dtype=torch.long), torch.zeros(1))
    audio = synthesizer(frames.to(host.device), torch.zeros_like)
    discriminator = host.resident(base.names[1], f"the base {base.names[1]}", lambda: base.discriminator)
    if not all(values.isfinite().all() for values in (audio, *(maps[-1] for maps in discriminator(audio)))):
        raise MenuraError("It gives NaN or infinite values. Get it again, or update the GPU's driver and PyTorch.")
    return f"runs at {synthesizer.config.sample_rate} Hz with {base.names[1]}"
