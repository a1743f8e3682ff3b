"""Nodes that the tests install beside Menura, for what no core node can do."""

import gc

import torch
from comfy import model_management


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


NODE_CLASS_MAPPINGS = {"TestBatchOfTwo": BatchOfTwo, "TestCountObjects": CountObjects, "TestAskForAByte": AskForAByte}
