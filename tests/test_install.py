import os
import subprocess
import sys

from support.sounds import ROOT


def install(comfyui):
    variables = os.environ | {"COMFYUI_PATH": str(comfyui)}
    return subprocess.run([sys.executable, ROOT / "install.py"], env=variables, capture_output=True, text=True)


def test_the_model_folders_are_made_but_only_in_a_comfyui(tmp_path):
    assert "has no models folder" in install(tmp_path).stderr
    assert not list(tmp_path.iterdir())
    (tmp_path / "models").mkdir()
    assert install(tmp_path).returncode == 0
    assert sorted(path.name for path in tmp_path.glob("models/menura/*")) == [
        "bases",
        "encoders",
        "pitch",
        "separators",
        "voices",
    ]
