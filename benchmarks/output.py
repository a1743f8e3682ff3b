"""Every measure prints its figures as lines of JSON."""

import json

import numpy as np


def _rounded(value: object) -> object:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_rounded(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.4g}")
    return value


def report(**figures: object) -> None:
    print(json.dumps(_rounded(figures)), flush=True)
