"""The processor at hand."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from hlotool.interp.base.system import usable_cores

_NEEDING_AVX = ("avx", "f16c", "fma", "xop", "vaes", "vpclmulqdq", "sha512", "sm3", "sm4")


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    cores: int

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def panel_bytes(self) -> int:
        """The width of the panels in which a matrix product reads its right operand."""
        return 2 * self.vector_bytes

    @property
    def masked_bytes(self) -> tuple[int, ...]:
        """The sizes of the elements for which it has masked loads."""
        return (1, 2, 4, 8) if self.has("avx512bw") else (4, 8) if self.has("avx") else ()

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def converts_half(self) -> bool:
        return self.has("f16c") or self.is_arm


def _features(cpu: str) -> str:
    if (named := os.environ.get("NUMBA_CPU_FEATURES")) is not None or cpu.lower() == "generic":
        return named or ""
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system
        return ""
    if os.environ.get("NUMBA_ENABLE_AVX", "").strip() == "0":
        features.update({name: False for name in features if name.startswith(_NEEDING_AVX)})
    return str(features.flatten())


@cache
def host_target() -> Target:
    """This machine's processor, or the one that Numba's environment variables describe."""
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    return Target(llvm.get_process_triple(), cpu, _features(cpu), usable_cores())
