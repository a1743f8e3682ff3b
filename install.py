"""Run by ComfyUI-Manager after it installs requirements.txt: checks Python and makes the model folders."""

import os
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("Menura needs Python 3.11 or newer. Run ComfyUI with a newer Python.")

comfyui = Path(os.environ.get("COMFYUI_PATH") or Path(__file__).absolute().parents[2])
if not (comfyui / "models").is_dir():
    sys.exit(f"{comfyui} has no models folder. Put Menura in ComfyUI's custom_nodes, or set COMFYUI_PATH.")
for name in ("voices", "encoders", "pitch", "bases", "separators"):
    (comfyui / "models" / "menura" / name).mkdir(parents=True, exist_ok=True)
print(f"Menura's models go in {comfyui / 'models' / 'menura'}")
