"""Nodes whose videos behave as those of a newer ComfyUI do. The tests install them beside Menura."""

from dataclasses import replace
from unittest import mock

from comfy_api.latest import Input, InputImpl

FromFile, FromComponents = InputImpl.VideoFromFile, InputImpl.VideoFromComponents


class Cropped(FromFile):
    """Its stream source is the whole frame, and nothing tells where the crop lies."""

    def get_dimensions(self):
        return 32, 16

    def get_components(self):
        parts = super().get_components()
        return replace(parts, images=parts.images[:, :16, :32])

    def save_to(self, path, **options):
        FromComponents(self.get_components()).save_to(path, **options)


class Coloured(FromComponents):
    def __init__(self, components, bit_depth=8, color_space="sRGB"):
        super().__init__(components, bit_depth)
        self._color_space = color_space

    def get_color_space(self):
        return self._color_space


class Joined(Input.Video):
    """Neither a file nor tensors."""

    def __init__(self, video):
        self._video = video

    def get_components(self):
        raise MemoryError("All frames were asked for.")

    def get_dimensions(self):
        return self._video.get_dimensions()

    def save_to(self, path, **options):
        self._video.save_to(path, **options)

    def as_trimmed(self, *details):
        raise NotImplementedError


_colour_spaces = mock.patch.object(InputImpl, "VideoFromComponents", Coloured)


class NewerVideo:
    RETURN_TYPES = ("VIDEO",)
    FUNCTION = "run"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"video": ("VIDEO",), "like": (["cropped", "joined", "HDR"],)}}

    def run(self, video, like):
        if like == "cropped":
            start, duration = video.get_active_trim_window()
            return (Cropped(video.get_stream_source(), start_time=start, duration=duration),)
        if like == "joined":
            return (Joined(video),)
        _colour_spaces.start()
        return (Coloured(video.get_components(), 10, like),)


class ColourSpace:
    """It also gives ComfyUI its own videos back."""

    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"video": ("VIDEO",)}}

    def run(self, video):
        _colour_spaces.stop()
        return {"ui": {"text": [video.get_color_space(), video.get_bit_depth()]}}


NODE_CLASS_MAPPINGS = {"NewerVideo": NewerVideo, "ColourSpace": ColourSpace}
