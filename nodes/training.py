"""Nodes that train."""

from typing import Any

from comfy_api.latest import io

from ..lib.core.settings import AUTO
from ..lib.dataset.store import Dataset
from ..lib.evaluation.sources import read_sources
from ..lib.losses.settings import BalancerSettings, LossSettings
from ..lib.training.run import base_digest
from ..lib.training.settings import NO_BASE, TrainSettings
from ..lib.training.train import train
from ..lib.voices.load import shared_voice
from ..lib.voices.settings import LoadSettings
from .host import ComfyHost, hosted
from .places import find_recordings, list_bases, run_folder
from .schema import (
    CATEGORY,
    BalancerSocket,
    DatasetSocket,
    LossesSocket,
    OptionsSocket,
    RunSocket,
    TrainedRun,
    VoiceSocket,
    widget,
    with_notices,
)

_PLUGGED_IN = LossSettings.specs() | BalancerSettings.specs()
_OWN_SPECS = {name: spec for name, spec in TrainSettings.specs().items() if name not in _PLUGGED_IN}


class MenuraTrainVoice(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        choices = {"base": [AUTO, NO_BASE, *list_bases()]}
        return io.Schema(
            node_id="MenuraTrainVoice",
            display_name="Train Voice (Menura)",
            category=CATEGORY,
            description="Trains a voice on a dataset. Cancelling saves; running again resumes, or returns at once.",
            inputs=[
                DatasetSocket.Input("dataset", tooltip="From Prepare Dataset."),
                io.String.Input("name", default="my-voice", tooltip="The run's folder in output/menura/runs."),
                *(widget(name, spec, choices.get(name, ())) for name, spec in _OWN_SPECS.items() if not spec.advanced),
                OptionsSocket.Input("options", optional=True, tooltip="Rarer settings, from Training Options."),
                LossesSocket.Input("losses", optional=True, tooltip="What training aims for, from Losses."),
                BalancerSocket.Input("balancer", optional=True, tooltip="How the weights move, from Balancer."),
            ],
            outputs=[
                VoiceSocket.Output("voice", tooltip="Connect it to Convert or Export Voice."),
                RunSocket.Output("run", tooltip="Connect it to Rank Checkpoints."),
            ],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, base: str | None = AUTO, **others: Any) -> object:
        if name is None or base is None:
            return float("nan")  # A linked input cannot be seen from here, so the run is always checked.
        return f"{run_folder(name).is_dir()} {base_digest(ComfyHost(cls.hidden.unique_id), base)}"

    @classmethod
    def execute(cls, dataset: Dataset, name: str, **settings: Any) -> io.NodeOutput:
        for plugged in [settings.pop(socket, None) for socket in ("options", "losses", "balancer")]:
            settings |= plugged or {}
        sources = settings.pop("sources", "").strip()
        with hosted(cls.hidden.unique_id) as host:
            sounds = read_sources(find_recordings(sources)) if sources else []
            path = train(host, dataset, run_folder(name), TrainSettings.of(settings), sounds)
            voice = shared_voice(host, path, LoadSettings())
        return with_notices(host.notices, voice, TrainedRun(path.parent, dataset))


class MenuraTrainingOptions(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraTrainingOptions",
            display_name="Training Options (Menura)",
            category=CATEGORY,
            description="The settings of Train Voice that most people never need.",
            inputs=[
                *(widget(name, spec) for name, spec in _OWN_SPECS.items() if spec.advanced),
                io.String.Input(
                    "sources",
                    default="",
                    optional=True,
                    tooltip="Clips of other people talking, for the samples and for 'patience': a folder or file in "
                    "ComfyUI's input folder. Without it, built-in synthetic speech is used.",
                ),
            ],
            outputs=[OptionsSocket.Output("options", tooltip="Connect it to Train Voice.")],
        )

    @classmethod
    def execute(cls, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(settings)
