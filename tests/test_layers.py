"""The shape of the code base."""

import ast
import re
import subprocess
import sys

import pytest

from support.sounds import ROOT
from support.surface import RELEASED

LAYERS = [
    "core",
    "audio",
    "nn",
    "runtime",
    "features",
    "scene",
    "separators",
    "losses",
    "dataset",
    "voices",
    "pipeline",
    "live",
    "evaluation",
    "training",
    "families",
    "jobs",
    "doctor",
]
COMFYUI = {"comfy", "folder_paths", "server"}


def imports(path):
    """(number of leading dots, first name) of each import, also of those that only a type checker follows."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, (node.module or "").partition(".")[0]


def test_an_import_for_types_alone_counts(tmp_path):
    (tmp_path / "registry.py").write_text("if TYPE_CHECKING:\n    from ..training.recipe import Recipe\n")
    assert list(imports(tmp_path / "registry.py")) == [(2, "training")]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    files = list((ROOT / "lib" / layer).rglob("*.py"))
    assert files
    for path in files:
        depth = len(path.relative_to(ROOT / "lib").parts)
        reached = {name for dots, name in imports(path) if dots >= depth}
        assert reached <= set(LAYERS[: LAYERS.index(layer)]), path


def test_comfyui_is_reached_through_one_door_and_the_plugin_only_relatively():
    for path in [*ROOT.glob("lib/**/*.py"), *ROOT.glob("nodes/*.py")]:
        forbidden = {"menura", "lib", "nodes"}
        forbidden |= set() if path.parent == ROOT / "nodes/host" else COMFYUI
        forbidden |= set() if path.parent == ROOT / "nodes" else {"comfy_api"}
        assert not forbidden & {name for dots, name in imports(path) if dots == 0}, path


def test_every_package_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("lib/*/__init__.py")} == set(LAYERS)


def mentions(source):
    """Where code, a message or a comment names a family.

    Not counted are the names that a release has promised, such as flow_steps and MenuraTrainVocoder; the program
    RVC WebUI; what users search for; 'vocoder', which is also a kind of model; and VITS's own normalising flow.
    """
    promised = set(re.findall(r"\w+", "".join(path.read_text() for path in RELEASED.glob("*.json")))) - set(WORDS)
    text = re.sub(r"RVC[ -]WebUI|RVC-Project|search_aliases=.*", "", source)
    for word in set(re.findall(r"\w+", text)) - promised:
        if {part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", word)} & {"rvc", "svc", "tts"}:
            yield word
    yield from re.findall(
        r"""["'](?:quick|flow)["']|recipe (?:quick|flow|vocoder)|(?:quick|flow) (?:voice|model)""", text
    )
    yield from re.findall(r"\b(?:Quick|Flow)[A-Z]\w+|families\.\w|recipe\W+vocoder", text)


WORDS = ("quick", "rvc", "svc", "flow", "tts", "vocoder")


def test_nothing_outside_the_families_names_one():
    assert {path.parent.name for path in ROOT.glob("lib/families/*/__init__.py")} >= set(WORDS)
    files = [*ROOT.glob("*.py"), *ROOT.glob("lib/**/*.py"), *ROOT.glob("nodes/*.py"), *ROOT.glob("web/**/*.js")]
    outside = [path for path in files if not path.is_relative_to(ROOT / "lib/families")]
    found = {str(path.relative_to(ROOT)): [*mentions(path.read_text(encoding="utf-8"))] for path in outside}
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    "line",
    [
        'if voice.architecture == "rvc":',
        'if settings.recipe == "vocoder":',
        "from ..families.vocoder.model import Vocoder",
        "isinstance(network, FlowSynthesizer)",
        "# Only a quick voice does this.",
        "SvcConfig",
        'recipes = ("flow",)',
    ],
)
def test_the_search_for_a_familys_name_finds_one(line):
    assert list(mentions(line))


def test_fragile_libraries_are_not_loaded_with_the_engine():
    code = "import sys, menura.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    fragile = {
        "librosa",
        "numba",
        "faiss",
        "torchaudio",
        "transformers",
        "torchfcpe",
        "soundfile",
        "soxr",
        "av",
        "pydantic",
        "cachetools",
    }
    assert "menura.training.train" in loaded
    assert not fragile & set(loaded)


def test_what_ships_has_nothing_that_the_registrys_scanner_flags():
    flagged = re.compile(r"os\.environ|getenv|\brequests\b|urllib|httpx|subprocess|os\.system|(?<!\.)\b(eval|exec)\(")
    for path in [*ROOT.glob("*.py"), *ROOT.glob("lib/**/*.py"), *ROOT.glob("nodes/*.py"), *ROOT.glob("web/**/*.js")]:
        assert not flagged.search(path.read_text(encoding="utf-8")), path
