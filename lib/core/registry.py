"""The model families. Each folder of families/ registers one, and the rest of Menura looks them up here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, get_type_hints

from torch import nn

from .host import Host
from .settings import Settings

if TYPE_CHECKING:
    from ..training.recipe import Recipe
    from ..voices.storage import ForeignFormat


@dataclass(frozen=True)
class Family:
    """
    name          what users give as `recipe`
    summary       the end of a sentence of help that starts with the name
    network       what a result holds; built from the Config that its `config` is annotated with
    kind          of its results: voice, vocoder or speech
    architecture  the network's name in stored files, if that is not `name`
    options       settings that get a node of their own, and a socket on Train Voice
    foreign       another program's file format for its voices
    jobs          what only its models can do, by name; see Model.job
    download      fetches the pretrained models that it uses by default
    checks        for the self-test: by title, functions of a host and speech that try its pretrained files
    cloning       for the one that Clone Voice uses: the training settings for so many seconds of speech
    """

    name: str
    summary: str
    recipe: "type[Recipe]"
    network: type[nn.Module]
    kind: str = "voice"
    architecture: str = ""
    options: type[Settings] | None = None
    foreign: "ForeignFormat | None" = None
    jobs: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    download: Callable[[Host], object] | None = None
    checks: Callable[[Host], Mapping[str, Callable[..., str]]] | None = None
    cloning: Callable[[float], Mapping[str, Any]] | None = None

    def config_from(self, stored: object) -> Any:
        return get_type_hints(self.network)["config"].from_json(stored)


FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    FAMILIES[family.name] = replace(family, architecture=family.architecture or family.name)


def families_of(kind: str) -> list[Family]:
    return [family for family in FAMILIES.values() if family.kind == kind]
