"""Nodes that train."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from comfy_api.latest import io

from ..lib.core.settings import AUTO
from ..lib.dataset.store import Dataset
from ..lib.evaluation.sources import read_sources
from ..lib.losses.settings import BalancerSettings, LossSettings
from ..lib.training.run import base_digest
from ..lib.training.settings import NO_BASE, VOICE_RECIPES, FlowSettings, TrainSettings, VocoderSettings
from ..lib.training.train import train
from ..lib.voices.load import shared_voice
from ..lib.voices.models import SpeechModel, VocoderModel
from ..lib.voices.settings import LoadSettings
from .host import ComfyHost, hosted
from .places import find_recordings, list_bases, list_models, list_voice_files, run_folder
from .schema import (
    CATEGORY,
    BalancerSocket,
    DatasetSocket,
    FlowSocket,
    LossesSocket,
    OptionsSocket,
    RunSocket,
    SpeechSocket,
    TrainedRun,
    VocoderSocket,
    VoiceSocket,
    widget,
    widgets,
    with_notices,
)

_NO_MODEL = "none"
_SPECS = TrainSettings.specs()
_ELSEWHERE = {"vocoder", "language", "latents"}.union(
    *(kind.specs() for kind in (LossSettings, BalancerSettings, FlowSettings, VocoderSettings))
)
_OWN_SPECS = {name: spec for name, spec in _SPECS.items() if name not in _ELSEWHERE}


def _run_inputs(name: str, *own: Any) -> list[Any]:
    return [
        DatasetSocket.Input("dataset", tooltip="From Prepare Dataset."),
        io.String.Input("name", default=name, tooltip="The run's folder in output/menura/runs."),
        *own,
        OptionsSocket.Input("options", optional=True, tooltip="Rarer settings, from Training Options."),
        LossesSocket.Input("losses", optional=True, tooltip="What training aims for, from Losses."),
        BalancerSocket.Input("balancer", optional=True, tooltip="How the weights move, from Balancer."),
    ]


def _budget_and_base(kind: str) -> list[Any]:
    return [
        *(widget(name, _SPECS[name]) for name in ("minutes", "steps")),
        widget(
            "base",
            replace(_SPECS["base"], help="A model to fine-tune. 'auto' starts from nothing."),
            [AUTO, *list_models(kind)],
        ),
    ]


def _vocoder_input() -> Any:
    return VocoderSocket.Input(
        "vocoder", optional=True, tooltip="For flow and speech. Without one, one is trained first."
    )


def _trained(host: ComfyHost, dataset: Dataset, name: str, own: dict[str, Any]) -> Path:
    """The node's own inputs win over the options', unless they are left as they were."""
    settings: dict[str, Any] = {}
    for socket in ("options", "losses", "balancer", "flow"):
        settings |= own.pop(socket, None) or {}
    if vocoder := own.pop("vocoder", None):
        own["vocoder"] = str(vocoder.path)
    settings |= {key: value for key, value in own.items() if value != _SPECS[key].default}
    sources = settings.pop("sources", "").strip()
    sounds = read_sources(find_recordings(sources)) if sources else []
    return train(host, dataset, run_folder(name), TrainSettings.of(settings), sounds)


class _TrainingNode(io.ComfyNode):
    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, base: str | None = AUTO, **others: Any) -> object:
        if name is None or base is None:
            return float("nan")  # A linked input cannot be seen from here, so the run is always checked.
        host = ComfyHost(cls.hidden.unique_id)
        return [run_folder(name).is_dir(), base_digest(host, base), base_digest(host, others.get("mels_from") or AUTO)]


class MenuraTrainVoice(_TrainingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        choices = {"recipe": [AUTO, *VOICE_RECIPES], "base": [AUTO, NO_BASE, *list_bases()]}
        own = [widget(name, spec, choices.get(name, ())) for name, spec in _OWN_SPECS.items() if not spec.advanced]
        return io.Schema(
            node_id="MenuraTrainVoice",
            display_name="Train Voice (Menura)",
            category=CATEGORY,
            description="Trains a voice on a dataset. Cancelling saves; running again resumes, or returns at once.",
            inputs=[
                *_run_inputs("my-voice", *own),
                FlowSocket.Input("flow", optional=True, tooltip="For the recipe flow, from Flow Options."),
                _vocoder_input(),
            ],
            outputs=[
                VoiceSocket.Output("voice", tooltip="Connect it to Convert or Export Voice."),
                RunSocket.Output("run", tooltip="Connect it to Rank Checkpoints."),
            ],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, dataset: Dataset, name: str, **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            path = _trained(host, dataset, name, settings)
            voice = shared_voice(host, path, LoadSettings())
        return with_notices(host.notices, voice, TrainedRun(path.parent, dataset), run=[path.parent.name])


class MenuraTrainVocoder(_TrainingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        kind = replace(
            _SPECS["decoder"],
            help="'source-filter' learns in minutes on a CPU. 'hifigan' wants hours on a GPU, and is 'auto' there.",
        )
        predictors = [_NO_MODEL, *list_models(SpeechModel.kind), *list_voice_files(".safetensors")]
        own = [
            widget("decoder", kind, [AUTO, "source-filter", "hifigan"]),
            *_budget_and_base(VocoderModel.kind),
            widget("block_type", _SPECS["block_type"], folded=True),
            widget("mels_from", replace(_SPECS["mels_from"], default=_NO_MODEL), predictors, folded=True),
        ]
        return io.Schema(
            node_id="MenuraTrainVocoder",
            display_name="Train Vocoder (Menura)",
            category=CATEGORY,
            description="Trains what turns a mel spectrogram into sound, for flow voices and speech models.",
            inputs=_run_inputs("my-vocoder", *own),
            outputs=[
                VocoderSocket.Output(
                    "vocoder", tooltip="Connect it to Resynthesize, Train Voice or Train Speech Model."
                )
            ],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, dataset: Dataset, name: str, mels_from: str = _NO_MODEL, **settings: Any) -> io.NodeOutput:
        settings |= {"recipe": "vocoder", "mels_from": "" if mels_from == _NO_MODEL else mels_from}
        with hosted(cls.hidden.unique_id) as host:
            path = _trained(host, dataset, name, settings)
            return with_notices(host.notices, VocoderModel.shared(host, path), run=[path.parent.name])


class MenuraTrainSpeechModel(_TrainingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        own = [*_budget_and_base(SpeechModel.kind), widget("language", _SPECS["language"], folded=True)]
        return io.Schema(
            node_id="MenuraTrainSpeechModel",
            display_name="Train Speech Model (Menura)",
            category=CATEGORY,
            description="Trains text to speech on English recordings. Whisper writes any transcripts that are missing.",
            inputs=[*_run_inputs("my-speech", *own), _vocoder_input()],
            outputs=[SpeechSocket.Output("model", tooltip="Connect it to Speak.")],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def execute(cls, dataset: Dataset, name: str, **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            path = _trained(host, dataset, name, settings | {"recipe": "tts"})
            return with_notices(host.notices, SpeechModel.shared(host, path), run=[path.parent.name])


class MenuraFlowOptions(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraFlowOptions",
            display_name="Flow Options (Menura)",
            category=CATEGORY,
            description="Chooses what a flow voice learns, and how.",
            inputs=widgets(FlowSettings),
            outputs=[FlowSocket.Output("flow", tooltip="Connect it to Train Voice, with the recipe flow.")],
        )

    @classmethod
    def execute(cls, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(settings)


class MenuraTrainingOptions(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraTrainingOptions",
            display_name="Training Options (Menura)",
            category=CATEGORY,
            description="The settings of training that most people never need.",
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
            outputs=[OptionsSocket.Output("options", tooltip="Connect it to a training node.")],
        )

    @classmethod
    def execute(cls, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(settings)
