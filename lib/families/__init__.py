"""One folder for each kind of model. Importing a folder registers its Family, and nothing outside names one."""

from . import flow, quick, rvc, svc, tts, vocoder  # noqa: F401
