"""A pitch track as a value that users can look at, edit, save and give to a conversion."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ..audio.sound import FRAME_RATE, MAX_HOURS
from ..core.errors import MenuraError
from ..core.tables import encode_table, read_number
from .pitch_files import pitch_of, pitch_rows

LOWEST_HZ, HIGHEST_HZ = 20, 4_000
_PLOTTED_POINTS = 1_500
# Rows further apart than this, or than the table's own usual step allows, have silence between them.
_BRIDGED_SECONDS = 0.05


@dataclass(frozen=True)
class PitchTrack:
    """`f0` is Hz, and 0 where unvoiced, for frames centred on (t + ½) · 10 ms. A `tuned` one is in a key."""

    f0: np.ndarray
    tuned: bool = False

    @property
    def seconds(self) -> float:
        return len(self.f0) / FRAME_RATE

    def plotted(self) -> dict[str, Any]:
        """JSON values, thinned for a graph: `hz` every `step` seconds, with null where unvoiced."""
        stride = len(self.f0) // _PLOTTED_POINTS + 1
        return {"step": stride / FRAME_RATE, "hz": [round(hz, 1) or None for hz in self.f0[::stride].tolist()]}

    def encode(self) -> bytes:
        rows = ([f"{(frame + 0.5) / FRAME_RATE:.3f}", f"{hz:.2f}"] for frame, hz in enumerate(self.f0))
        return encode_table(
            chain([["seconds", "hz", *["tuned"] * self.tuned]], (row + ["1"] * self.tuned for row in rows))
        )

    @classmethod
    def decode(cls, data: bytes, label: str) -> "PitchTrack":
        """Seconds and Hz at any spacing. Zero, a negative value or an empty cell is unvoiced."""
        points, table = [], pitch_rows(data, label)
        for row in (rows := table.rows):
            try:
                points.append((read_number(row.cells["seconds"]), pitch_of(row)))
                if (
                    row.extra
                    or not 0 <= points[-1][0] <= 3600 * MAX_HOURS
                    or (points[1:] and points[-1][0] <= points[-2][0])
                ):
                    raise ValueError("it has too many cells, or its time does not follow the one before")
                if points[-1][1] and not LOWEST_HZ <= points[-1][1] <= HIGHEST_HZ:
                    raise ValueError(f"its pitch is outside {LOWEST_HZ} to {HIGHEST_HZ} Hz")
            except ValueError as error:
                raise MenuraError(f"Row {row.number} of {label} cannot be read: {error}. Correct it.") from error
        if len(points) < 2 or not any(row.cells["hz"] for row in rows):
            raise MenuraError(f"{label} holds no pitch track. Give rows of seconds and hz.")
        seconds, hz = np.array(points).T
        times = (np.arange(int(max(seconds[-1], min(table.end, 3600 * MAX_HOURS)) * FRAME_RATE) + 1) + 0.5) / FRAME_RATE
        nearest = np.rint(np.interp(times, seconds, np.arange(len(seconds)))).astype(int)
        is_near = np.abs(seconds[nearest] - times) <= max(_BRIDGED_SECONDS, np.median(np.diff(seconds)))
        between = np.interp(times, seconds[hz > 0], hz[hz > 0]) if hz.any() else np.zeros(len(times))
        return cls((between * (is_near & (hz[nearest] > 0))).astype(np.float32), rows[0].cells.get("tuned") == "1")
