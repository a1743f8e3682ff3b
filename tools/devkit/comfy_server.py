"""A real ComfyUI on loopback, with this plugin installed, in a base folder of its own."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .comfy_client import ComfyClient
from .environment import copy_plugin

_BOOT_SECONDS = 300


class ComfyServer:
    """`paths` are entries for extra_model_paths.yaml. Nothing is written inside ComfyUI's own folder."""

    def __init__(
        self,
        comfyui: Path,
        base: Path,
        paths: Mapping[str, Sequence[Path]],
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        python: Path = Path(sys.executable),
        is_installed: bool = False,
    ) -> None:
        self.base = base
        self.log_path = base / "comfyui.log"
        self._comfyui, self._flags, self._variables = comfyui, flags, variables or {}
        self._python = python
        self.is_running = False
        if not is_installed:
            copy_plugin(base / "custom_nodes" / "ComfyUI-Menura")
        (base / "input").mkdir(exist_ok=True)
        entries = {key: "\n".join(map(str, folders)) for key, folders in paths.items()}
        (base / "paths.yaml").write_text(json.dumps({"menura": entries}, ensure_ascii=False), encoding="utf-8")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def restart(self) -> None:
        """At the same address, so that an open page finds it again."""
        self.stop()
        self.start(int(self.client.address.rpartition(":")[2]))

    def start(self, port: int = 0) -> None:
        if not port:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port = probe.getsockname()[1]
        self.client = ComfyClient(f"127.0.0.1:{port}")
        command = [
            *(str(self._python), str(self._comfyui / "main.py"), "--listen", "127.0.0.1", "--port", str(port)),
            *("--base-directory", str(self.base), "--extra-model-paths-config", str(self.base / "paths.yaml")),
            *("--disable-api-nodes", "--disable-auto-launch", "--database-url", "sqlite:///:memory:", *self._flags),
        ]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=subprocess.STDOUT, cwd=self.base, env={**os.environ, **self._variables}
            )
        self.is_running = True
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _BOOT_SECONDS
        while not self.client.is_up():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ComfyUI did not start. Its log ends:\n{self.log()[-3000:]}")
            time.sleep(0.1)
        # ComfyUI starts happily without a plugin that failed to import.
        if not self.client.get("/object_info/MenuraConvert"):
            raise RuntimeError(f"ComfyUI did not load Menura. Its log ends:\n{self.log()[-3000:]}")

    def stop(self) -> None:
        if not self.is_running:
            return
        self.is_running = False
        self.process.terminate()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def log(self) -> str:
        return self.log_path.read_text(encoding="utf-8", errors="replace")
