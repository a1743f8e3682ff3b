"""Queueing a prompt through ComfyUI's HTTP API and following it on the websocket."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import requests
import websocket

_TEXT_EVENT = 3
_QUIET_SECONDS = 900


class PromptRefused(Exception):
    pass


@dataclass
class Outcome:
    """`ending` is success, error or interrupted. `texts` and `bars` are (node id, value), as they arrived.
    `events` are Menura's own, by name."""

    ending: str = ""
    error: str = ""
    outputs: dict[str, Any] = field(default_factory=dict)
    texts: list[tuple[str, str]] = field(default_factory=list)
    bars: list[tuple[str, float]] = field(default_factory=list)
    events: dict[str, list[Any]] = field(default_factory=dict)

    def notices(self, node: str) -> str:
        return "\n".join(self.outputs[node]["text"])


class ComfyClient:
    def __init__(self, address: str) -> None:
        self.address = address
        self._http = requests.Session()
        self._http.trust_env = False  # A proxy has no business with loopback.

    def is_up(self) -> bool:
        try:
            return self._http.get(f"http://{self.address}/system_stats", timeout=30).ok
        except requests.ConnectionError:
            return False

    def request(self, route: str, **query: str) -> requests.Response:
        response = self._http.get(f"http://{self.address}{route}", params=query, timeout=120)
        response.raise_for_status()
        return response

    def download(self, route: str, **query: str) -> bytes:
        return self.request(route, **query).content

    def get(self, route: str) -> Any:
        return json.loads(self.download(route))

    def post(self, route: str, body: object = None) -> requests.Response:
        return self._http.post(f"http://{self.address}{route}", json=body or {}, timeout=120)

    def run(self, prompt: dict[str, Any], on_text: Callable[[str], None] = lambda text: None) -> Outcome:
        client_id = uuid.uuid4().hex
        url = f"ws://{self.address}/ws?clientId={client_id}"
        with closing(websocket.create_connection(url, _QUIET_SECONDS, http_no_proxy=["*"])) as events:
            answer = self.post("/prompt", {"prompt": prompt, "client_id": client_id}).json()
            # A prompt with one valid output is accepted even if its other branches are not.
            if answer.get("error") or answer["node_errors"]:
                details = [error["details"] for node in answer["node_errors"].values() for error in node["errors"]]
                raise PromptRefused("\n".join(details) or answer["error"]["message"])
            outcome = Outcome()
            while not outcome.ending:
                _record(events.recv(), outcome, on_text)
        # The history is written just after the last event.
        while not (history := self.get(f"/history/{answer['prompt_id']}")):
            time.sleep(0.01)
        outcome.outputs = history[answer["prompt_id"]]["outputs"]
        return outcome


def _record(message: str | bytes, outcome: Outcome, on_text: Callable[[str], None]) -> None:
    if isinstance(message, bytes):
        if int.from_bytes(message[:4], "big") == _TEXT_EVENT:
            split = 8 + int.from_bytes(message[4:8], "big")
            outcome.texts.append((message[8:split].decode(), message[split:].decode()))
            on_text(outcome.texts[-1][1])
        return
    event = json.loads(message)
    kind, data = event["type"], event["data"]
    if kind == "progress":
        outcome.bars.append((data["node"], data["value"] / data["max"]))
    elif kind.startswith("menura."):
        outcome.events.setdefault(kind, []).append(data)
    elif kind in ("execution_success", "execution_error", "execution_interrupted"):
        outcome.ending = kind.removeprefix("execution_")
        outcome.error = data.get("exception_message", "").strip()
