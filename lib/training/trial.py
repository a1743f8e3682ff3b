"""A rehearsal before the long work: it shows faults early, and measures a step's time and memory."""

import time
from dataclasses import dataclass, replace

import torch

from .recipe import Recipe
from .stepper import Stepper

# Late enough for every stage, so the trial meets every network and the peak of memory.
_SHARE = 1.0
# A first step includes one-off setup. A second one gives a truer pace, unless a CPU is this slow.
_RETIME_UNDER_SECONDS = 5
# The rest is for fragmentation, validation and the desktop.
_USABLE_MEMORY = 0.8


@dataclass(frozen=True)
class Trial:
    step_seconds: float
    at_once: int


def try_out(recipe: Recipe) -> Trial:
    """A step or two and one use of the result. The recipe is left as it was."""
    host, settings = recipe.host, recipe.settings
    host.report("Trying one training step and one conversion", 0.0)
    weights = {name: value.clone() for name, value in recipe.networks.state_dict().items()}
    state = recipe.state()
    recipe.load_data(trial=True)
    at_once = min(settings.batch_size, _examples_that_fit(recipe)) if _has_own_memory(host.device) else None
    stepper = Stepper(recipe)
    stepper.at_once = at_once or settings.batch_size
    for _ in range(2):
        host.check_cancelled()
        started = time.monotonic()
        stepper.take(0, _SHARE)
        stepper.drain_metrics()
        seconds = time.monotonic() - started
        if seconds > _RETIME_UNDER_SECONDS and host.device.type == "cpu":
            break
    recipe.networks.load_state_dict(weights)
    recipe.restore(state)
    recipe.try_result()
    return Trial(seconds, stepper.at_once)


def _has_own_memory(device: torch.device) -> bool:
    return device.type == "cuda"


def examples_within(available: int, peak_for_one: int, peak_for_two: int) -> int:
    """Memory grows in a straight line with the batch. All are in bytes."""
    each = max(peak_for_two - peak_for_one, 1)
    return max(1 + int((_USABLE_MEMORY * available - peak_for_one) // each), 1)


def _examples_that_fit(recipe: Recipe) -> int:
    """Measured rather than tried: Windows spills into system memory, many times slower, instead of failing."""
    device, settings = recipe.host.device, recipe.settings
    peaks = []
    try:
        for examples in (1, 2):
            recipe.settings = replace(settings, batch_size=examples, accumulation=1)
            stepper = Stepper(recipe)
            # The optimizers' moments exist only from the second step on.
            stepper.take(0, _SHARE)
            torch.cuda.reset_peak_memory_stats(device)
            stepper.take(0, _SHARE)
            peaks.append(torch.cuda.max_memory_allocated(device))
            if stepper.at_once < examples:
                return 1
    finally:
        recipe.settings = settings
    return examples_within(torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device), *peaks)
