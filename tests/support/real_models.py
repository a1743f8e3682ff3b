"""Published models, downloaded once into the user's cache."""

import shutil

from menura.core.local_host import LocalHost
from menura.features.encoder_files import locate_encoder


def copy_wav2vec2(models):
    downloaded = locate_encoder(LocalHost("cpu"), "wav2vec2").weights.parent
    shutil.copytree(downloaded, models / "encoders/facebook--wav2vec2-base-960h")
    return models
