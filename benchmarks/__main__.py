"""python -m benchmarks JOB MEASURE ..., from the repository's root. A measure's docstring is its help."""

import sys
from collections.abc import Callable

import typer

from menura import MenuraError

from . import gpu, live, singing, target
from .peers import exports, separators
from .scale import length, prompts
from .scenes import checkup, cleaning, music, people
from .speed import convert, release, train
from .voice import checks, cloning, index, performance, score, swap

app = typer.Typer(
    help="Menura's benchmarks. Run the timed ones on a quiet machine.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def add_job(name: str, summary: str, *measures: Callable[..., None]) -> None:
    job = typer.Typer(help=summary, no_args_is_help=True)
    for measure in measures:
        job.command()(measure)
    app.add_typer(job, name=name)


add_job(
    "voice",
    "How good a voice is.",
    score.score,
    cloning.clones,
    checks.checks,
    performance.performance,
    swap.swap,
    index.index,
)
add_job(
    "scenes",
    "People, music and noise in a recording.",
    people.meetings,
    people.talk,
    people.alone,
    people.hour,
    music.music,
    cleaning.cleaning,
    cleaning.bands,
    checkup.checkup,
)
add_job("singing", "Pitch trackers and covers.", singing.trackers, singing.covers)
add_job("speed", "Times beside the peers, or another release.", convert.convert, train.train, release.release)
add_job("live", "Live conversion.", live.load, live.rvc)
add_job("scale", "Memory, as the work grows.", length.length, prompts.prompts)
add_job(
    "peers",
    "Whether our files and networks match other programs'.",
    exports.exports,
    separators.roformers,
    separators.pin,
)
app.command()(target.target)
app.command()(gpu.gpu)
app.command(hidden=True)(gpu.gpu_recipes)

try:
    app(prog_name="python -m benchmarks")
except MenuraError as error:
    sys.exit(str(error))
