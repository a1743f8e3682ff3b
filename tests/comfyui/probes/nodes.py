"""Nodes and routes that the tests install beside Menura, for what no core node can do."""

import gc
import sys
import time
import weakref
from types import SimpleNamespace
from unittest import mock

import torch
from aiohttp import web
from comfy import model_management
from server import PromptServer

_check_for_interrupt = model_management.throw_exception_if_processing_interrupted


@PromptServer.instance.routes.post("/test/pause")
async def pause_between_steps(request):
    """So that a run which only has to be alive leaves the processor to the browser."""
    seconds = (await request.json())["seconds"]

    def check():
        time.sleep(seconds)
        _check_for_interrupt()

    model_management.throw_exception_if_processing_interrupted = check if seconds else _check_for_interrupt
    return web.Response()


@PromptServer.instance.routes.post("/test/busy")
async def keep_the_server_busy(request):
    """Its other threads go on."""
    time.sleep((await request.json())["seconds"])
    return web.Response()


class BatchOfTwo:
    """The audio, and the same at half the level."""

    RETURN_TYPES = ("AUDIO",)
    FUNCTION = "run"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"audio": ("AUDIO",)}}

    def run(self, audio):
        return (audio | {"waveform": torch.cat([audio["waveform"], audio["waveform"] / 2])},)


class CountObjects:
    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"classes": ("STRING",)}}

    @classmethod
    def IS_CHANGED(cls, classes):
        return float("nan")

    def run(self, classes):
        gc.collect()
        names = classes.split()
        return {"ui": {"count": [sum(type(thing).__name__ in names for thing in gc.get_objects())]}}


@PromptServer.instance.routes.get("/test/idle")
async def is_idle(request):
    (host,) = (module for name, module in sys.modules.copy().items() if name.endswith(".nodes.host"))
    with host.idle_queue() as idle:
        return web.json_response(idle)


class AskForAByte:
    """As ComfyUI does when another model needs a little room on a GPU."""

    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def run(self):
        loaded = model_management.current_loaded_models
        return {"ui": {"wholly": [loaded.pop().model_unload(1) for _ in range(len(loaded))]}}


class PretendCard:
    """What Menura's host would train in if ComfyUI had this card; the same under --force-fp32; and whether a step
    would switch on cuDNN's autotuning."""

    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"name": ("STRING",), "major": ("INT",)}}

    def run(self, name, major):
        module = next(module for key, module in sys.modules.items() if key.endswith("Menura.nodes.host"))
        host, card = module.ComfyHost("0"), SimpleNamespace(name=name, major=major, minor=5)
        host.device = torch.device("cuda")
        answers = {"get_device_properties": card, "get_device_name": name, "get_device_capability": (major, 5)}
        answers["is_bf16_supported"] = True  # By emulation, on the older ones.
        with (
            mock.patch.multiple(torch.cuda, **{key: mock.Mock(return_value=value) for key, value in answers.items()}),
            mock.patch.object(model_management, "cpu_state", model_management.CPUState.GPU),
        ):
            usual = host.training_precision
            with mock.patch.object(model_management, "FORCE_FP32", True):
                return {"ui": {"found": [usual, host.training_precision]}}


class SwitchNetworks:
    """Uses two networks in turn, twice, with ComfyUI's model manager under a flag and a stand-in for its card."""

    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"flag": ("STRING",)}}

    def run(self, flag):
        module = next(module for key, module in sys.modules.items() if key.endswith("Menura.nodes.host"))
        card, built, devices = torch.device("meta"), [], set()
        stand_ins = {
            "get_torch_device": lambda: card,
            # Nothing can be copied back from this card.
            "unet_offload_device": lambda: card,
            "get_free_memory": lambda _, torch_free_too=False: (2**40, 0) if torch_free_too else 2**40,
            "vram_state": model_management.VRAMState["NO_VRAM" if flag == "--novram" else "NORMAL_VRAM"],
            "DISABLE_SMART_MEMORY": flag == "--disable-smart-memory",
        }

        prepared = next(
            module for key, module in sys.modules.items() if key.endswith("Menura.lib.core.devices")
        ).PREPARED
        graphs = mock.Mock()

        def build():
            built.append(weakref.ref(network := torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))))
            prepared[network[0]] = graphs
            return network

        with mock.patch.multiple(model_management, **stand_ins):
            with module.hosted("0") as host:
                for key in "abab":
                    devices |= {one.device.type for one in host.resident(flag + key, key, build).state_dict().values()}
            # As the Free buttons do.
            model_management.free_memory(1e30, card)
        gc.collect()
        kept = sum(network() is not None for network in built)
        return {
            "ui": {
                "found": [
                    {"devices": sorted(devices), "read": len(built), "kept": kept, "closed": graphs.close.call_count}
                ]
            }
        }


_NODES = (BatchOfTwo, CountObjects, AskForAByte, PretendCard, SwitchNetworks)
NODE_CLASS_MAPPINGS = {f"Test{node.__name__}": node for node in _NODES}
