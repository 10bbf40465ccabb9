"""What XLA must know of a GPU to compile for it: a `GpuTargetConfigProto`, in protobuf's text format."""

import os
from typing import NamedTuple

from hlotool.ir.errors import InputError
from hlotool.passes.analysis.gpus import GPUS

CPU = "cpu"
_KIB = 1024
_LONGEST_FILE = 1 << 20


class _Board(NamedTuple):
    """By NVIDIA's data sheets, and the table of compute capabilities in its CUDA programming guide."""

    name: str
    capability: str
    shared_bytes_per_core: int
    memory_bytes: int


_BOARDS = {
    "h100": _Board("NVIDIA H100 80GB HBM3", "major: 9 feature_extension: ACCELERATED_FEATURES", 228 * _KIB, 80 << 30),
    "a100": _Board("NVIDIA A100-SXM4-80GB", "major: 8", 164 * _KIB, 80 << 30),
}
TARGETS = (CPU, *_BOARDS)


def target_config(target: str | os.PathLike[str]) -> str | None:
    """The description of a GPU that is named, or that is in a file. None for the CPU."""
    if target == CPU:
        return None
    if isinstance(target, str) and target in _BOARDS:
        return _described(target)
    try:
        with open(target, errors="replace") as file:
            text = file.read(_LONGEST_FILE)
    except OSError as error:
        raise InputError(
            f"the target is {', '.join(TARGETS)} or a file that describes a GPU, "
            f"but {os.fspath(target)} cannot be read: {error.strerror}"
        ) from None
    if "gpu_device_info" not in text:
        raise InputError(f"{os.fspath(target)} has no gpu_device_info; give the gpu_target_config.pbtxt of a dump")
    return text


def _described(name: str) -> str:
    gpu, board = GPUS[name], _BOARDS[name]
    return f"""\
gpu_device_info {{
  name: "{board.name}"
  cuda_compute_capability {{ {board.capability} }}
  core_count: {gpu.cores}
  fpus_per_core: {gpu.lanes_per_core}
  clock_rate_ghz: {gpu.hertz / 1e9}
  device_memory_size: {board.memory_bytes}
  memory_bandwidth: {int(gpu.bytes_per_second)}
  l2_cache_size: {gpu.l2_bytes}
  shared_memory_per_core: {board.shared_bytes_per_core}
  shared_memory_per_block_optin: {board.shared_bytes_per_core - _KIB}
  shared_memory_per_block: {48 * _KIB}
  registers_per_core_limit: {64 * _KIB}
  registers_per_block_limit: {64 * _KIB}
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: {(1 << 31) - 1}
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}}
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 10 }}
device_description_str: "{board.name}"
"""
