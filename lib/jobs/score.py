"""Scoring one voice for a user."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..audio.sound import Sound
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.settings import Settings, setting
from ..dataset.store import Dataset
from ..evaluation.comparison import PROXY_WARNING, in_words, summarise
from ..evaluation.scores import Scorer
from ..features.speaker import missing_speaker_encoder
from ..voices.voice import Voice


@dataclass(frozen=True)
class ScoreSettings(Settings):
    speaker: str = setting("0", "For a voice with several speakers: a number from 0, or a name.", advanced=True)


def score_voice(
    host: Host, voice: Voice, dataset: Dataset | None, sources: Sequence[Sound], settings: ScoreSettings
) -> dict[str, Any]:
    """JSON values: each measure's mean and spread over the clips."""
    speaker = voice.speaker_index(settings.speaker)
    name, target = voice.info.speakers[speaker], 0
    if dataset and dataset.speakers[1:]:
        if name not in dataset.speakers:
            raise MenuraError(f"None of the dataset's speakers is named {name!r}. Give that speaker's dataset.")
        target = dataset.speakers.index(name)
    missing = dataset and missing_speaker_encoder(host)
    scores = Scorer(host, sources, None if missing else dataset, target)(voice, speaker=speaker)
    figures = summarise(scores)
    clips = f"{len(scores)} {'clips' if sources else 'built-in clips of synthetic speech'}"
    host.notify("\n".join([f"'{voice.info.name}' on {clips}, as mean ± standard deviation:", *in_words(figures)]))
    if dataset is None:
        host.notify("Likeness is not scored, because it needs the dataset of the target speaker.")
    elif missing:
        host.notify(f"Likeness is not scored. {missing}")
    host.notify(PROXY_WARNING)
    return {"clips": len(scores), **{name: asdict(figure) for name, figure in figures.items()}, "note": PROXY_WARNING}
