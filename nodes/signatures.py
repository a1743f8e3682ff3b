"""What a node of a page's workflow would compute, as one digest of it and of everything upstream.

It is made from the workflow as the page saves it, which the page also sends with each prompt. Asking the page for a
prompt instead would run other packs' widgets, some of which upload files.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..lib.core.errors import MenuraError, one_line
from ..lib.core.files import file_stamp, short_digest
from .places import find_pitch_file, find_voice_file, recordings_stamp

_SUBGRAPH_INPUT, _SUBGRAPH_OUTPUT = "-10", "-20"
# For the nodes that read the user's files: the place of the widget that names them, and a stamp of those files.
_STAMPS: dict[str, tuple[int, Callable[[str], object]]] = {
    "MenuraPrepareDataset": (1, recordings_stamp),
    "MenuraConvertFolder": (0, recordings_stamp),
    "MenuraLoadVoice": (0, lambda name: file_stamp(find_voice_file(name))),
    "MenuraLoadPitch": (0, lambda name: file_stamp(find_pitch_file(name))),
    # Its other widgets are its player's.
    "LoadAudio": (0, recordings_stamp),
}

# A node's id, after those of the subgraphs that it lies in.
Address = tuple[str, ...]


def _values(node: dict[str, Any]) -> Any:
    values = node.get("widgets_values") or []
    if node["type"] not in _STAMPS or not values:
        return values
    place, stamp = _STAMPS[node["type"]]
    values = values[:1] if node["type"] == "LoadAudio" else values
    # The node itself says what is wrong with the name when it runs.
    with suppress(MenuraError, OSError):
        return [values, stamp(str(values[place]))]
    return values


def signatures(workflow: dict[str, Any]) -> dict[str, str]:
    """For each of Menura's nodes, by the id under which it is executed."""
    subgraphs = {graph["id"]: graph for graph in (workflow.get("definitions") or {}).get("subgraphs", ())}
    nodes: dict[Address, dict[str, Any]] = {}
    # For each input of a node: the node and the output that feed it.
    feeds: dict[Address, dict[Any, tuple[Address, Any]]] = defaultdict(dict)

    def read(graph: dict[str, Any], outer: Address) -> None:
        for link in graph.get("links") or ():
            fields = ("id", "origin_id", "origin_slot", "target_id", "target_slot")
            _, origin, output, target, slot = map(link.get, fields) if isinstance(link, dict) else link[:5]
            feeds[(*outer, str(target))][slot] = (*outer, str(origin)), output
        for node in graph["nodes"]:
            nodes[address := (*outer, str(node["id"]))] = node
            if node["type"] in subgraphs:
                read(subgraphs[node["type"]], address)

    @functools.cache
    def digest(address: Address) -> str:
        if address[-1] == _SUBGRAPH_INPUT:
            address = address[:-1]
        elif nodes.get(address, {}).get("type") in subgraphs:
            address = (*address, _SUBGRAPH_OUTPUT)
        node = nodes.get(address, {"type": ""})
        # By name: opening a workflow may renumber a node's inputs.
        names = dict(enumerate(item["name"] for item in node.get("inputs") or ()))
        fed = {
            str(names.get(slot, slot)): (digest(origin), output) for slot, (origin, output) in feeds[address].items()
        }
        return short_digest(node["type"], node.get("mode", 0), _values(node), fed)

    try:
        read(workflow, ())
        return {
            ":".join(address): digest(address) for address, node in nodes.items() if node["type"].startswith("Menura")
        }
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise MenuraError(f"The workflow cannot be read ({one_line(error)}). Reload the page.") from error
