"""The pack that the tests install beside Menura."""

import gc

from . import disk, newer_videos, nodes, toy_runs  # noqa: F401

NODE_CLASS_MAPPINGS = nodes.NODE_CLASS_MAPPINGS | newer_videos.NODE_CLASS_MAPPINGS

# See prestartup_script.py.
gc.freeze()
gc.enable()
