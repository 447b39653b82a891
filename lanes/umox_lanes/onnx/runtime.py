"""Devices, and proof of placement. Where there is no NPU, QNN emulates one without a word."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from umox_lanes.errors import UserError

__all__ = ["ort"]

QNN = "QNNExecutionProvider"
# The emulator must be told which chip to be. This is the Snapdragon X Elite.
EMULATED_CHIP = "60"
NEEDS_EXTRA = "Install the NPU packages with: pip install '.[npu]' (they have no macOS build)."

_WEIGHT_OPERATORS = ("MatMul", "Gemm", "Conv")
_FATAL_ONLY = 4

ort.disable_telemetry_events()  # Windows' event tracing, which the variable does not govern
ort.set_default_logger_severity(_FATAL_ONLY)


@cache
def qnn_library() -> str:
    """The plugin's path, once ONNX Runtime has registered it."""
    try:
        import onnxruntime_qnn
    except ImportError:
        raise UserError(f"onnxruntime-qnn is missing. {NEEDS_EXTRA}") from None
    path: str = onnxruntime_qnn.get_library_path()
    ort.register_execution_provider_library(QNN, path)
    return path


def qnn_devices(wanted: str) -> list[Any]:
    """The hardware behind `npu` or `qnn-emulator`. The emulator shows as a CPU."""
    qnn_library()
    kind = ort.OrtHardwareDeviceType.NPU if wanted == "npu" else ort.OrtHardwareDeviceType.CPU
    devices = [d for d in ort.get_ep_devices() if d.ep_name == QNN and d.device.type == kind]
    if devices:
        return devices
    if wanted == "npu":
        raise UserError(
            'device = "npu", but QNN finds no NPU on this machine. On a Snapdragon, update the '
            'NPU driver. Elsewhere, remove this lane, or set device = "cpu" with a CPU package.'
        )
    raise UserError('QNN has no emulator on this machine. Set device = "npu".')


def check_placement(profiles: Iterable[Path]) -> None:
    """Raise unless, in the run that these profiles record, QNN did all the work on weights.

    Attention may stay on the CPU, as it does in real packages. A package for the CPU also runs
    when pointed at QNN, with a node or two there, and must not be taken for an NPU's.
    """
    events = [event for profile in profiles for event in json.loads(profile.read_bytes())]
    nodes = [event["args"] for event in events if "provider" in event.get("args", ())]
    elsewhere = [node["op_name"] for node in nodes if node["provider"] != QNN]
    if len(elsewhere) == len(nodes) or any(
        w in name for name in elsewhere for w in _WEIGHT_OPERATORS
    ):
        raise UserError(
            f"In a warm-up run, {len(elsewhere)} of {len(nodes)} nodes stayed on the CPU. Use a "
            'model that was prepared for QNN, or set device = "cpu".'
        )
