"""Made-up conversations, with their true turns."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from menura.audio.level import frame_power

from ..audio import RATE, SPEECH_RMS, in_room, levelled, looped

# 20 ms
FRAME = 320


def _is_speech(audio: np.ndarray) -> np.ndarray:
    """For each 20 ms: within 20 dB of the speech's level, or in a gap of under 0.2 s."""
    loud = frame_power(audio, RATE // 2 * 4)[: len(audio) // FRAME] > (0.1 * SPEECH_RMS) ** 2
    return ndimage.minimum_filter1d(ndimage.maximum_filter1d(loud, 9), 9)


def _turn(speech: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The start of someone's remaining speech up to a quiet moment, with no silence at its ends, and the rest."""
    speech = speech[FRAME * max(_is_speech(speech).argmax() - 3, 0) :]
    aim, power = int(seconds * RATE / FRAME), ndimage.uniform_filter1d(frame_power(speech, 2 * RATE), 5)
    end = len(power) if len(power) < aim + 50 else aim - 20 + power[aim - 20 : aim + 25].argmin()
    last = min(end - _is_speech(speech[: FRAME * end])[::-1].argmax() + 4, end)
    return speech[: FRAME * last], speech[FRAME * end :]


@dataclass
class Conversation:
    """`speaking` is [people, frames of 20 ms]. `music` and `echo` say where those are."""

    audio: np.ndarray
    speaking: np.ndarray
    music: np.ndarray
    echo: np.ndarray

    @classmethod
    def of(cls, people: list[np.ndarray], music: np.ndarray, random: np.random.Generator) -> "Conversation":
        """The first person has every other turn, of 2 to 8 s, until their speech ends; the others' last 1 to 4 s.
        One turn in seven starts 0.3 to 1 s before the last ends. There are 6 s of music at the start and 4 s
        in the middle, music 12 dB under the first 4 s of speech, and an echo on one turn of the first person."""
        left, turns, place = [levelled(one, random.uniform(-3, 3)) for one in people], [], 6 * RATE
        while len(left[0]) > RATE and (others := [who for who in range(1, len(left)) if len(left[who]) > RATE]):
            who = random.choice(others) if len(turns) % 2 else 0
            turn, left[who] = _turn(left[who], random.uniform(1, 4) if who else random.uniform(2, 8))
            turns.append((who, place, turn))
            gap = -random.uniform(0.3, 1) if random.random() < 1 / 7 else random.uniform(0, 0.5)
            place += len(turn) + int((4.4 if len(turns) == 6 else gap) * RATE) // FRAME * FRAME
        length = max(start + len(turn) for _, start, turn in turns) + RATE
        audio = random.normal(0, SPEECH_RMS / 500, length).astype(np.float32)
        flags = np.zeros((len(people) + 2, length // FRAME), bool)
        for number, (who, start, turn) in enumerate(turns):
            frames = slice(start // FRAME, (start + len(turn)) // FRAME)
            flags[who, frames] |= _is_speech(turn)
            if number == 8:
                flags[-1, frames], turn = True, in_room(np.pad(turn, (0, RATE // 2)), random)
            audio[start : start + len(turn)] += turn
        beds = [(0, 6 * RATE, -2), (6 * RATE, 4 * RATE, -12)]
        if len(turns) > 6:
            beds.append((turns[6][1] - 42 * RATE // 10, 4 * RATE, -2))
        for start, size, decibels in beds:
            audio[start : start + size] += levelled(looped(music, size, random), decibels)
            flags[-2, start // FRAME : (start + size) // FRAME] = True
        return cls(audio, flags[:-2], flags[-2], flags[-1])

    def alone(self, who: int) -> np.ndarray:
        return self.speaking[who] & (self.speaking.sum(0) == 1)
