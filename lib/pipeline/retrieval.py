"""Moving each frame's content towards the nearest frames of the voice's own recordings."""

import torch
from torch import Tensor
from torch.nn import functional

from ..runtime.few_rows import Product
from ..runtime.search import best_scored, scorers
from ..voices.voice import Search

_NEIGHBOURS: dict[Search, int] = {"distance": 8, "cosine": 4}
# Cosines to a match: under the first it is another sound, and at the second surely the same.
_OTHER_SOUND, _SAME_SOUND = 0.25, 0.6
_MOST_AMOUNT = 0.9


def nearest_vectors(queries: Tensor, index: Tensor, search: Search, kept: list[Product] | None = None) -> Tensor:
    """An exact search: [frames, width] in [vectors, width] gives their numbers [frames, neighbours], nearest first.
    `kept` are the index's scorers, if they are at hand."""
    return best_scored(queries, kept or scorers(index, search == "cosine"), min(_NEIGHBOURS[search], len(index)))


def mean_of_neighbours(queries: Tensor, neighbours: Tensor, search: Search) -> Tensor:
    """[frames, neighbours, width] to [frames, width]: the plain mean of those by cosine, or as in RVC WebUI that of
    those by distance, weighted by 1 / distance⁴."""
    neighbours = neighbours.float()
    if search == "cosine":
        return neighbours.mean(1)
    # In logarithms, an exact match takes all the weight instead of dividing by zero.
    squared = (neighbours - queries[:, None]).square().sum(-1, keepdim=True)
    return (neighbours * (-2 * squared.clamp_min(1e-30).log()).softmax(dim=1)).sum(1)


def amount_by_closeness(queries: Tensor, neighbours: Tensor) -> Tensor:
    """[frames] for `blend`. A sound that the voice's recordings have takes their accent. One that they lack, as in
    another language, stays as it is, since the nearest would change the word."""
    directions = functional.normalize(neighbours.float(), dim=-1).mean(1)
    cosines = (functional.normalize(queries.float()) * directions).sum(1)
    return _MOST_AMOUNT * ((cosines - _OTHER_SOUND) / (_SAME_SOUND - _OTHER_SOUND)).clamp(0, 1)


def blend(content: Tensor, retrieved: Tensor, voiced: Tensor, amount: Tensor | float, protect: float) -> Tensor:
    """Move […, frames, width] by `amount` towards `retrieved`; in unvoiced frames by amount · (1 − protect)."""
    return torch.lerp(content, retrieved, (amount * (1 - protect * (1 - voiced)))[..., None])
