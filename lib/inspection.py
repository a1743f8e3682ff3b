"""What a file or folder is, as JSON values."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from .audio.read import read_stream
from .core.errors import MenuraError
from .core.files import read_json
from .core.host import Host
from .dataset.store import Dataset
from .training.run import Run
from .voices.describe import describe
from .voices.load import open_voice
from .voices.models import SpeechModel, VocoderModel, kind_of
from .voices.pairing import INDEX_SUFFIX, MODEL_SUFFIXES
from .voices.rvc_index import decode_index
from .voices.settings import LoadSettings


def inspect(host: Host, path: Path) -> dict[str, Any]:
    """A file that cannot be used raises the same error, naming what it is, that using it would."""
    if (path / "dataset.json").is_file():
        return {"kind": "dataset", "version": Dataset.open(path).version, **read_json(path / "report.json")}
    if (path / "run.json").is_file():
        run = Run.open(path)
        finished = run.finished and asdict(run.finished)
        return {
            "kind": "run",
            "finished": finished,
            "dataset_version": run.dataset_version,
            **asdict(run.plan),
        }
    if not path.is_file():
        raise MenuraError(f"{path} is not a file, a dataset or a run. Check the path.")
    suffix = path.suffix.lower()
    if suffix == INDEX_SUFFIX:
        rows, width = decode_index(path.read_bytes(), None, path.name).shape
        return {"kind": "index", "rows": rows, "width": width}
    if kind := next((kind for kind in (VocoderModel, SpeechModel) if kind.kind == kind_of(path)), None):
        return kind.load(path).describe()
    if suffix in (*MODEL_SUFFIXES, ".zip", ".bin", ".ckpt", ".onnx"):
        return describe(open_voice(host, path, LoadSettings()))
    sound = read_stream(path)
    seconds = sound.length / sound.rate
    facts = {"sample_rate": sound.rate, "channels": sound.channels, "seconds": seconds}
    return {"kind": "audio", **facts, **({"damage": list(sound.damage)} if sound.damage else {})}
