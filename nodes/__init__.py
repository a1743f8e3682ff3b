"""Menura's nodes. Each is a schema and one call into the engine."""

from comfy_api.latest import ComfyExtension, io

from .conversion import MenuraConvert
from .datasets import MenuraPrepareDataset
from .evaluation import MenuraRankCheckpoints, MenuraScoreVoice
from .host import register_folders
from .losses import MenuraBalancer, MenuraLosses
from .training import MenuraTrainingOptions, MenuraTrainVoice
from .voices import MenuraExportVoice, MenuraLoadVoice, MenuraVoiceInfo


class MenuraExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_folders()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            MenuraPrepareDataset,
            MenuraTrainVoice,
            MenuraTrainingOptions,
            MenuraLosses,
            MenuraBalancer,
            MenuraLoadVoice,
            MenuraConvert,
            MenuraExportVoice,
            MenuraVoiceInfo,
            MenuraScoreVoice,
            MenuraRankCheckpoints,
        ]
