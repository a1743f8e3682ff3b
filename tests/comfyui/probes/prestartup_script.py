"""ComfyUI runs this before its imports. They make no garbage, and looking for some takes much of a start."""

import gc

gc.disable()
