"""Upstream's reference vectors, and the synthetic weights that they were computed from."""

import functools
import json
import zlib
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "reference"


def manifest(name):
    return json.loads((FOLDER / "manifests" / f"{name}.json").read_text(encoding="utf-8"))


def vectors(name):
    with np.load(FOLDER / "vectors" / f"{name}.npz") as arrays:
        return {key: value.item() if value.ndim == 0 else torch.from_numpy(value) for key, value in arrays.items()}


@functools.cache
def _tensor(seed_name, shape, mean, std, dtype):
    normal = np.random.RandomState(zlib.crc32(seed_name.encode())).standard_normal(shape)
    return torch.from_numpy(np.asarray(mean + std * normal).astype(dtype))


def weights(name):
    """Tensors are shared between calls: replace them, never change them in place."""
    return {
        row["name"]: _tensor(
            row.get("seed_name", row["name"]), tuple(row["shape"]), row["mean"], row["std"], row["dtype"]
        )
        for row in manifest(name)["tensors"]
    }


def rvc_voice(name):
    """What RVC WebUI saves as a voice."""
    fields = manifest(name)
    return {"weight": weights(name), "info": "200epoch"} | {
        key: fields[key] for key in ("config", "f0", "version", "sr")
    }


def relative_error(actual, expected):
    actual, expected = torch.as_tensor(actual).detach().double(), torch.as_tensor(expected).double()
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


def assert_matches(actual, expected):
    assert relative_error(actual, expected) <= 1e-4
