"""The node that checks this installation."""

from dataclasses import asdict
from typing import Any

from comfy_api.latest import io

from ..lib.doctor.findings import as_text
from ..lib.doctor.self_test import self_test
from .host import comfy_versions, hosted
from .schema import CATEGORY, with_notices


class MenuraCheckSetup(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraCheckSetup",
            display_name="Check Setup (Menura)",
            category=CATEGORY,
            description="Tests Menura on this machine in about a minute, and says how to mend each fault.",
            search_aliases=["doctor", "self-test", "diagnose"],
            outputs=[io.String.Output("report", tooltip="For a bug report. It holds no user name or private path.")],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: Any) -> object:
        return float("nan")  # What it checks is mended outside the workflow.

    @classmethod
    def execute(cls) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            findings = self_test(host, comfy_versions())
        report = as_text(findings)
        return with_notices([report], report, findings=list(map(asdict, findings)))
