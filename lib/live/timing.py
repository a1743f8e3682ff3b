"""The frames that one step of a live conversion sees.

    past, final | the block | AHEAD, provisional | one frame for the last windows
                ^ the result starts here                                          ^ now

The frames ahead are computed as context for the block, and again in the next step, when more is known.
"""

from ..audio.sound import FRAME_RATE

AHEAD = 4
LOOK_AHEAD = AHEAD + 1
# What is kept of the audio. A Whisper or WavLM encoder, which keeps no state, is given all of it.
PAST = 120
FRAME_MS = 1000 // FRAME_RATE
