"""The measurements of docs/benchmarks.md. Nothing here may import Menura: see speed/release.py."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE_SPEECH = ROOT / "tools/sample/synthetic-target"

# The tests' stand-in models, and their way to start ComfyUI.
sys.path += [str(ROOT / "tests"), str(ROOT / "tools")]
