import pytest
import torch

from support.runs import metrics
from support.standins import RecordingHost


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("recipe", ["quick", "rvc", "vits-svc", "vocoder", "flow", "tts"])
def test_training_on_a_gpu(recipe, run, models, request):
    own = {"encoder": "auto"} if recipe in ("vocoder", "tts") else {}
    own |= {"dataset": request.getfixturevalue("spoken_dataset")} if recipe == "tts" else {}
    path = run(recipe=recipe, preset="small", steps=60, host=RecordingHost(models, device="cuda"), **own)
    assert metrics(path)[-1]["val/loss"] < metrics(path)[0]["val/loss"]
