"""Settings of a conversion that the user changed, but that cannot have an effect."""

from .scene import Cast, Role
from .settings import FOR_DIFFUSION, FOR_PITCH, FOR_RETRIEVAL
from .stages import Pipeline


def tell_unused_settings(cast: Cast, has_pitch_track: bool = False) -> None:
    """Call it once for a job. Of several voices, one that uses a setting is enough."""
    reasons = [_reasons(role.pipeline, has_pitch_track) for role in cast.roles]
    settings = cast.roles[0].pipeline.settings
    for name, reason in reasons[0].items():
        # To turn off what is not there anyway is no surprise.
        is_set = getattr(settings, name) not in (getattr(type(settings), name), 0, "off")
        if is_set and all(name in others for others in reasons):
            cast.host.notify(f"'{name}' has no effect, since {reason}.")
    if cast.timeline is not None and not cast.picks:
        cast.host.notify("'timeline' has no effect, since everyone is converted. Name one of its people as 'person'.")
    if cast.picks and not cast.settings.keep_background:
        chooser = "person" if isinstance(cast.roles[0].person, str) else "only"
        cast.host.notify(
            f"'keep_background' off has no effect, since '{chooser}' converts one person and leaves everything else. "
            f"To convert every sound, leave '{chooser}' out."
        )


def tell_unused_by(pipeline: Pipeline) -> None:
    """For a job without a scene."""
    tell_unused_settings(Cast((Role(pipeline),)))


def _reasons(pipeline: Pipeline, has_pitch_track: bool) -> dict[str, str]:
    """Why each setting could have no effect. A later reason replaces an earlier one."""
    settings, voice, reasons = pipeline.settings, pipeline.voice, {}
    if settings.shift:
        reasons["auto_shift"] = "'shift' is not 0"
    if has_pitch_track:
        reasons["pitch"] = "a pitch track is given"
    if pipeline.retrieval == 0:
        reasons["protect"] = "the retrieval is 0"
    if not pipeline.inputs.tracker:
        reasons |= dict.fromkeys(FOR_PITCH, "this voice takes no pitch")
    if voice.index is None:
        reasons |= dict.fromkeys(FOR_RETRIEVAL, "this voice has no retrieval index")
    if not pipeline.draft:
        reasons["draft_noise"] = "no draft is given"
    if settings.guidance == 1:
        reasons["guidance_rescale"] = "'guidance' is 1"
    if not voice.network.is_diffusion:
        reasons |= dict.fromkeys(FOR_DIFFUSION, "this is no diffusion voice")
    return reasons
