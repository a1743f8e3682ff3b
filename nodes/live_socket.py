"""The websocket of a live stream. docs/live.md describes its messages."""

import asyncio
import json
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from aiohttp import WSCloseCode, WSMsgType, web

from ..lib.audio.sound import Samples
from ..lib.core.errors import MenuraError, one_line
from ..lib.live.converter import LiveStream, checked_samples
from ..lib.live.pace import Backlog, check_pace
from ..lib.live.recorder import Recorder
from ..lib.voices.voice import Voice
from .host import StreamHost, log, output_root
from .live import offers
from .places import viewable

_MOST_STREAMS, _MOST_BYTES = 4, 2**16
# A microphone that sends nothing for this long is gone, and so is a page that takes nothing.
_IDLE_SECONDS = 10
# A client may send twice as fast as sound plays, and after a stall catch up by this much.
_MOST_SPEED, _BURST_SECONDS = 2, 10
# Any message counts as at least this much sound, and a change of settings as more.
_FRAME_SECONDS, _CONTROL_SECONDS = 0.004, 0.1
_STATUS_SECONDS = 0.5

_sockets: set[web.WebSocketResponse] = set()


def _offered(ticket: object) -> Voice:
    if not isinstance(ticket, str) or (voice := offers.get(ticket)) is None:
        raise MenuraError("The server no longer holds this voice. Run the workflow again, and then press Start.")
    return voice


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(asked := json.loads(text), dict) and isinstance(asked.setdefault("settings", {}), dict):
            return asked
    raise MenuraError("A text message must be a JSON object, and its 'settings' another.")


def _samples(data: bytes) -> Samples:
    if len(data) % 4:
        raise MenuraError("A frame of audio must be mono float32 samples.")
    return checked_samples(np.frombuffer(data, "<f4"))


class _Session:
    """Its steps run in a thread of its own, and never in the prompt queue. Changes are loaded in another."""

    def __init__(self, socket: web.WebSocketResponse, stream: LiveStream, worker: ThreadPoolExecutor) -> None:
        self._socket, self._stream, self._worker = socket, stream, worker
        self._backlog, self._arrived, self._changes = Backlog(stream.block), asyncio.Event(), asyncio.Queue[dict]()
        self._recorder: Recorder | None = None

    async def run(self) -> None:
        tasks = [asyncio.create_task(work) for work in (self._receive(), self._convert(), self._change())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._record(False)

    async def _in_worker(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)

    async def _receive(self) -> None:
        allowance, at = float(_BURST_SECONDS), time.monotonic()
        while (message := await self._socket.receive(_IDLE_SECONDS)).type in (WSMsgType.BINARY, WSMsgType.TEXT):
            if message.type == WSMsgType.TEXT:
                cost = _CONTROL_SECONDS
                if (asked := _parsed(message.data)).get("stop"):
                    return
                self._changes.put_nowait(asked)
            else:
                self._backlog.add(samples := _samples(message.data))
                self._arrived.set()
                cost = max(len(samples) / self._stream.sample_rate, _FRAME_SECONDS)
            earlier, at = at, time.monotonic()
            if (allowance := min(allowance + _MOST_SPEED * (at - earlier), _BURST_SECONDS) - cost) < 0:
                raise MenuraError("Audio came far faster than it plays. To convert a file, use the node Convert.")

    def _step(self, block: Samples) -> tuple[Samples, float]:
        started, result = time.perf_counter(), self._stream.step(block)
        if self._recorder:
            self._recorder.write(result)
        return result, time.perf_counter() - started

    async def _convert(self) -> None:
        stream, backlog, spent, told_at = self._stream, self._backlog, [], 0.0
        while True:
            self._arrived.clear()
            if (block := backlog.take()) is None:
                await self._arrived.wait()
                continue
            result, seconds = await self._in_worker(self._step, block)
            position = struct.pack("<d", backlog.position - stream.block - stream.look_ahead)
            await asyncio.wait_for(self._socket.send_bytes(position + result.astype("<f4").tobytes()), _IDLE_SECONDS)
            spent.append(seconds * stream.sample_rate / stream.block)
            if time.monotonic() - told_at >= _STATUS_SECONDS:
                status = {
                    "load": np.mean(spent),
                    "dropped": backlog.dropped / stream.sample_rate,
                    "shift": stream.shift,
                }
                spent, told_at = [], time.monotonic()
                await self._socket.send_json({"status": status})

    async def _change(self) -> None:
        """One that is refused leaves the stream as it was."""
        while True:
            asked = await self._changes.get()
            try:
                if "record" in asked:
                    await self._record(bool(asked["record"]))
                if asked["settings"] or "ticket" in asked:
                    voice = _offered(asked["ticket"]) if "ticket" in asked else None
                    await asyncio.to_thread(self._stream.change, voice, asked["settings"])
                    await self._socket.send_json({"changed": self._stream.voice.name})
            except MenuraError as error:
                await self._socket.send_json({"refused": str(error)})

    async def _record(self, is_on: bool) -> None:
        if is_on and not self._recorder:
            self._recorder = await asyncio.to_thread(Recorder, output_root() / "live", self._stream.sample_rate)
        elif not is_on and (recorder := self._recorder):
            self._recorder = None
            await self._in_worker(recorder.close)
            if not self._socket.closed:
                await self._socket.send_json({"recorded": viewable(recorder.path)})


def _opened(asked: dict[str, Any]) -> tuple[LiveStream, dict[str, Any]]:
    host = StreamHost()
    stream = LiveStream(host, _offered(asked.get("ticket")), asked.get("sample_rate"), asked["settings"])
    facts = {"load": check_pace(stream), "latency": stream.latency, "block": stream.block}
    return stream, facts | {"voice": stream.voice.name, "notices": host.notices}


async def _serve(socket: web.WebSocketResponse) -> None:
    if len(_sockets) > _MOST_STREAMS:
        raise MenuraError(f"{_MOST_STREAMS} live streams are running already. Stop one, perhaps in another tab.")
    if (first := await socket.receive(_IDLE_SECONDS)).type != WSMsgType.TEXT:
        raise MenuraError("The first message must be JSON with the 'ticket' and the 'sample_rate'.")
    worker = ThreadPoolExecutor(1, "menura-live")
    try:
        stream, facts = await asyncio.get_running_loop().run_in_executor(worker, _opened, _parsed(first.data))
        await socket.send_json({"ready": facts})
        await _Session(socket, stream, worker).run()
    finally:
        worker.shutdown(wait=False)


async def live_socket(request: web.Request) -> web.WebSocketResponse:
    socket, fault = web.WebSocketResponse(max_msg_size=_MOST_BYTES, compress=False), None
    await socket.prepare(request)
    _sockets.add(socket)
    try:
        await _serve(socket)
    except ConnectionError:
        log.info("Menura: a live stream's page has gone.")
    except MenuraError as error:
        fault = str(error)
    except TimeoutError:
        fault = f"No sound has passed for {_IDLE_SECONDS} s. Check the microphone, and press Start."
    except Exception as error:  # noqa: BLE001 (it is logged, and the page is told)
        log.exception("Menura: a live stream failed.")
        fault = f"The stream failed: {one_line(error)}. ComfyUI's log has more."
    finally:
        _sockets.discard(socket)
    with suppress(ConnectionError):
        if fault and not socket.closed:
            await socket.send_json({"error": fault})
    await socket.close(code=WSCloseCode.POLICY_VIOLATION if fault else WSCloseCode.OK)
    return socket
