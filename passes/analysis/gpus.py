"""The GPUs that the time models know, by NVIDIA's published figures for the SXM boards."""

from typing import NamedTuple

from hlotool.ir.errors import InputError

LAUNCH_SECONDS = 1e-6  # of one kernel, as XLA's own cost model has it


class Gpu(NamedTuple):
    bytes_per_second: float
    cores: int  # streaming multiprocessors
    lanes_per_core: int  # f32 operations in one cycle
    hertz: float
    l2_bytes: int
    matrix_flops_per_second: dict[int, float]  # dense, by the bytes of an operand's element; 4 is TF32
    link_bytes_per_second: float  # in one direction, between the GPUs of a node
    network_bytes_per_second: float  # in one direction, from one GPU to other nodes
    node_size: int = 8

    @property
    def flops_per_second(self) -> float:
        """Outside matrix products, counting a multiply-add as two."""
        return 2 * self.cores * self.lanes_per_core * self.hertz

    @property
    def f64_flops_per_second(self) -> float:
        """Both boards have one f64 lane for two of f32."""
        return self.flops_per_second / 2


GPUS = {
    "h100": Gpu(3.35232e12, 132, 128, 1.98e9, 50 << 20, {1: 1979e12, 2: 989e12, 4: 495e12, 8: 67e12}, 450e9, 50e9),
    "a100": Gpu(2.039e12, 108, 64, 1.41e9, 40 << 20, {1: 624e12, 2: 312e12, 4: 156e12, 8: 19.5e12}, 300e9, 25e9),
}


def gpu_named(name: str) -> Gpu:
    if name not in GPUS:
        raise InputError(f"there is no GPU {name!r}; choose {' or '.join(GPUS)}")
    return GPUS[name]
