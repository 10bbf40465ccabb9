"""The roofline of the device that a profile was taken on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hlotool.passes.analysis.gpus import GPUS, gpu_named

_NVIDIA_BY_CAPABILITY = {(8, 0): "a100", (9, 0): "h100"}
# By AMD's data sheets, the flops of one compute unit in one cycle: of vectors, and of matrices by an element's bytes.
_AMD_BY_CAPABILITY = {
    (9, 4): ("MI300", 256, {1: 4096, 2: 2048, 4: 256, 8: 256}),
    (9, 5): ("MI350", 256, {1: 8192, 2: 4096, 4: 256, 8: 128}),
}
_AMD_BANDWIDTH_FACTOR = 2  # the profiler gives half of the data sheets' 5.3 and 8 TB/s


class Peaks(NamedTuple):
    device: str
    bytes_per_second: float
    flops_per_second: float
    matrix_flops_per_second: Mapping[int, float]  # by the bytes of an operand's element

    def least_seconds(self, flops: int, matrix_flops: int, element_bytes: int, passes: int, moved: int) -> float:
        matrix_rate = self.matrix_flops_per_second.get(element_bytes, self.flops_per_second)
        compute = (flops - matrix_flops) / self.flops_per_second + passes * matrix_flops / matrix_rate
        return max(compute, moved / self.bytes_per_second)

    def to_json(self) -> dict[str, Any]:
        rates = {f"{8 * size}-bit": rate for size, rate in self.matrix_flops_per_second.items()}
        return self._asdict() | {"matrix_flops_per_second": rates}


def peaks_of_gpu(name: str) -> Peaks:
    gpu = gpu_named(name)
    return Peaks(name, gpu.bytes_per_second, gpu.flops_per_second, gpu.matrix_flops_per_second)


def peaks_of_plane(properties: Mapping[str, object]) -> Peaks | None:
    """From what the profiler says of a device. Boards of one chip differ in their cores, clock and memory."""

    def number(name: str) -> float:
        value = properties.get(name)
        return float(value) if isinstance(value, int | float) and 0 < value < 1e30 else 0.0

    flops, bandwidth = number("peak_teraflops_per_second") * 1e12, number("peak_hbm_bw_gigabytes_per_second") * 1e9
    if flops and bandwidth:
        return Peaks(str(properties.get("device_type_string", "TPU")), bandwidth, flops, {})
    capability = int(number("compute_cap_major")), int(number("compute_cap_minor"))
    cycles, bandwidth = number("core_count") * number("clock_rate") * 1e3, number("memory_bandwidth")
    is_amd = properties.get("device_vendor") == "AMD"
    if not (cycles and bandwidth):
        return None
    if is_amd and capability in _AMD_BY_CAPABILITY:
        name, vector, matrix = _AMD_BY_CAPABILITY[capability]
        rates = {size: cycles * flops for size, flops in matrix.items()}
        return Peaks(name, _AMD_BANDWIDTH_FACTOR * bandwidth, cycles * vector, rates)
    if not is_amd and capability in _NVIDIA_BY_CAPABILITY:
        name = _NVIDIA_BY_CAPABILITY[capability]
        gpu = GPUS[name]
        scale = cycles / (gpu.cores * gpu.hertz)
        rates = {size: scale * rate for size, rate in gpu.matrix_flops_per_second.items()}
        return Peaks(name, bandwidth, scale * gpu.flops_per_second, rates)
    return None
