"""The host for the command line: progress on standard error, and Ctrl-C as a clean cancel."""

import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .core.local_host import LocalHost

_REDRAW_SECONDS = 0.1
# Logs get a line now and then instead of a bar.
_LOG_SECONDS = 20


class TerminalHost(LocalHost):
    # Of several processes that train together, only one speaks.
    is_muted = False
    _last_shown = 0.0
    _line_length = 0

    def report(self, text: str, progress: float) -> None:
        interactive = sys.stderr.isatty()
        now = time.monotonic()
        self._last_shown = self._last_shown or now
        if self.is_muted or now - self._last_shown < (_REDRAW_SECONDS if interactive else _LOG_SECONDS):
            return
        self._last_shown = now
        line = f"{progress:4.0%} {text}"
        if interactive:
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{self._line_length}}", end="", file=sys.stderr, flush=True)
            self._line_length = len(line)
        else:
            print(line, file=sys.stderr, flush=True)

    def notify(self, text: str) -> None:
        if not self.is_muted:
            self.clear_line()
            print(text, file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if self._line_length:
            print(f"\r{'':{self._line_length}}\r", end="", file=sys.stderr, flush=True)
            self._line_length = 0

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM stops at the next step and saves. A second one stops at once."""

        def ask_to_stop(number: int, frame: object) -> None:
            if self.cancel_requested:
                raise KeyboardInterrupt
            self.cancel_requested = True

        earlier = {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            self.clear_line()
            for number, handler in earlier.items():
                signal.signal(number, handler)
