"""What a file or folder is, as JSON values."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..audio.read import read_stream
from ..core.errors import MenuraError
from ..core.files import read_json
from ..core.host import Host
from ..dataset.store import Dataset
from ..training.run import Run, kind_at, open_model
from ..voices.faiss_index import decode_index
from ..voices.load import LoadSettings
from ..voices.pairing import INDEX_SUFFIX, MODEL_SUFFIXES
from ..voices.voice import Voice
from .load import open_voice


def inspect(host: Host, path: Path) -> dict[str, Any]:
    """A file that cannot be used raises the same error, naming what it is, that using it would."""
    if (path / "dataset.json").is_file():
        return {"kind": "dataset", "version": Dataset.open(path).version, **read_json(path / "report.json")}
    if (path / "run.json").is_file():
        run = Run.open(path)
        finished = run.finished and asdict(run.finished)
        return {"kind": "run", "finished": finished, "dataset_version": run.dataset_version, **run.plan.to_json()}
    if not path.is_file():
        raise MenuraError(f"{path} is not a file, a dataset or a run. Check the path.")
    suffix = path.suffix.lower()
    if suffix == INDEX_SUFFIX:
        rows, width = decode_index(path.read_bytes(), None, path.name).shape
        return {"kind": "index", "rows": rows, "width": width}
    if (kind := kind_at(path)) is not Voice:
        return open_model(kind, path).describe()
    if suffix in (*MODEL_SUFFIXES, ".zip", ".bin", ".ckpt", ".onnx"):
        return open_voice(host, path, LoadSettings()).describe()
    sound = read_stream(path)
    seconds = sound.length / sound.rate
    facts = {"sample_rate": sound.rate, "channels": sound.channels, "seconds": seconds}
    return {"kind": "audio", **facts, **({"damage": list(sound.damage)} if sound.damage else {})}
