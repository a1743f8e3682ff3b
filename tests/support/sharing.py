"""Each test has hosts of its own. Loading the same published networks into each, and running them on the same few
sounds, would take much of the tests' time, so a process does either once."""

import copy
import functools
import hashlib
from unittest import mock

import cachetools
import torch

from menura.core.local_host import LocalHost

from .gpu import is_on_gpu

# By their labels, each with the part whose answers are remembered.
_SHARED = {
    "the speaker model CAM++": lambda network: network,
    "the scene network": lambda network: network,
    "the pitch tracker fcpe": lambda network: network,
    "the transcriber openai/whisper-base": lambda network: network.get_encoder(),
    "the encoder wav2vec2": lambda network: None,
}
_networks = cachetools.LRUCache(16)


def _remember_answers(network):
    answers, forward = cachetools.LRUCache(256), network.forward

    def remembering(given, *options):
        if not given.is_cpu:
            return forward(given, *options)
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key = hashlib.sha1(given.detach().float().numpy().tobytes()).digest(), given.shape, options, precision
        if key not in answers:
            answers[key] = forward(given, *options)
        return copy.deepcopy(answers[key])

    network.forward = remembering


def _has_moved(network):
    weight = next(network.parameters())
    return weight.is_meta or is_on_gpu(weight)


def _shared(place, label, build):
    if place not in _networks or _has_moved(_networks[place]):
        _networks[place] = build()
        if (part := _SHARED[label](_networks[place])) is not None:
            _remember_answers(part)
    return _networks[place]


def sharing_networks():
    """Among the hosts on the CPU that have the same folder of models. The doctor still reads each file."""
    resident = LocalHost.resident

    def shared_resident(host, key, label, build):
        if label in _SHARED and host.device.type == "cpu" and not key.startswith("doctor-"):
            build = functools.partial(_shared, (host.model_folder("encoders"), key), label, build)
        return resident(host, key, label, build)

    return mock.patch.object(LocalHost, "resident", shared_resident)
