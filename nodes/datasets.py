"""Nodes that make datasets."""

from typing import Any

from comfy_api.latest import io

from ..lib.core.errors import MenuraError
from ..lib.core.files import file_stamp, read_json
from ..lib.dataset.prepare import prepare
from ..lib.dataset.settings import PrepareSettings
from ..lib.dataset.store import Dataset
from .host import hosted
from .places import dataset_folder, find_recordings, recordings_stamp
from .schema import CATEGORY, DatasetSocket, widgets, with_notices
from .sounds import one_sound, sounds_from
from .uploads import note_use


class MenuraPrepareDataset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraPrepareDataset",
            display_name="Prepare Dataset (Menura)",
            category=CATEGORY,
            search_aliases=["recordings", "RVC dataset"],
            description="Finds one person's clean voice in recordings, and cuts it into clips to train on.",
            inputs=[
                io.String.Input("name", default="my-voice", tooltip="The dataset's folder in output/menura/datasets."),
                io.String.Input(
                    "recordings",
                    default="",
                    optional=True,
                    tooltip="A folder, zip or file inside ComfyUI's input folder. Subfolders are included. "
                    "Without any, the dataset of this name is used as it is.",
                ),
                io.Audio.Input("audio", optional=True, tooltip="Audio to use as well as, or instead of, 'recordings'."),
                *widgets(PrepareSettings),
                io.Audio.Input("like", optional=True, tooltip="A clip of the person to keep, if several speak."),
            ],
            outputs=[DatasetSocket.Output("dataset", tooltip="Connect it to Train Voice.")],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, recordings: str | None = "", **others: Any) -> object:
        if name is None or recordings is None:
            return float("nan")  # A linked input cannot be seen from here, so the files are always checked.
        manifest = dataset_folder(name) / "dataset.json"
        if not recordings.strip():
            return str(manifest.is_file() and file_stamp(manifest))
        return f"{recordings_stamp(recordings)} {manifest.parent.is_dir()}"

    @classmethod
    def execute(
        cls, name: str, recordings: str = "", audio: Any = None, like: Any = None, **settings: Any
    ) -> io.NodeOutput:
        if not recordings.strip() and audio is None:
            if (report := dataset_folder(name) / "report.json").is_file():
                notice = f"No recordings are chosen, so the dataset '{name}' is used as it is."
                return with_notices([notice], Dataset.open(report.parent), report=[read_json(report)])
            raise MenuraError(
                "No recordings were given. Drop them on this node, name a folder of ComfyUI's input folder "
                "in 'recordings', or connect 'audio'."
            )
        location = find_recordings(recordings) if recordings.strip() else None
        with hosted(cls.hidden.unique_id) as host:
            sounds = [] if audio is None else sounds_from(host, audio)
            dataset = prepare(
                host,
                location,
                sounds,
                dataset_folder(name),
                PrepareSettings.of(settings),
                one_sound(host, like, "like"),
            )
        if location:
            note_use(location, name)
        return with_notices(host.notices, dataset, report=[read_json(dataset.folder / "report.json")])
