"""How a GPU computes a matrix product, by its types and by the precision that it asks for."""

import re
from typing import NamedTuple

from hlotool.ir.graph import Inst
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.gpus import Gpu
from hlotool.passes.transform.library.config import config_entries

_ALGORITHM = re.compile(r"dot_(any_f8|b?f16|tf32|f32|f64)_.*?(?:x(\d))?")
_NO_TENSOR_CORES = 0
_OPERAND_BYTES = {"any_f8": 1, "f16": 2, "bf16": 2, "tf32": 4, "f32": _NO_TENSOR_CORES, "f64": 8}
_PASSES_OF_COMPLEX = 4


class Method(NamedTuple):
    """`passes` products on the tensor cores for elements of so many bytes; or with 0 bytes, on the plain lanes."""

    element_bytes: int = _NO_TENSOR_CORES
    passes: int = 1
    is_asked_for: bool = False  # by a precision or an algorithm

    def flops_per_second(self, gpu: Gpu) -> float:
        return gpu.matrix_flops_per_second.get(self.element_bytes, gpu.flops_per_second) / self.passes


def real_bytes(element_type: ElementType) -> int:
    return element_type.bytes // 2 if element_type.is_complex else element_type.bytes


def operand_type(product: Inst) -> ElementType:
    """The wider of the two, to which XLA converts the other. A Pallas kernel may have indices among its operands."""
    types = [each.shape.element_type for each in product.operands]
    floats = [each for each in types if not each.is_integer]
    return max((floats or types)[:2], key=lambda each: each.bytes, default=product.shape.element_type)


def method_of(product: Inst) -> Method:
    """For a product, or a library call that does one."""
    element_type, (precisions, algorithm) = operand_type(product), _asked_of(product)
    size, passes = real_bytes(element_type), _PASSES_OF_COMPLEX if element_type.is_complex else 1
    if found := _ALGORITHM.fullmatch(algorithm):
        return Method(_OPERAND_BYTES[found[1]], passes * max(int(found[2] or 1), 1), True)
    if element_type.is_integer:
        return Method(1 if size == 1 else _NO_TENSOR_CORES)
    is_full_f32 = size == 4 and "highest" in precisions  # XLA:GPU uses TF32 up to "high"
    return Method(_NO_TENSOR_CORES if is_full_f32 else size, passes, bool({"high", "highest"} & set(precisions)))


def _asked_of(product: Inst) -> tuple[list[str], str]:
    precisions, algorithm = getattr(product.attrs, "operand_precision", ()), getattr(product.attrs, "algorithm", "")
    config = product.common.backend_config
    if product.opcode == "custom-call" and "precision_config" in config:
        entries = config_entries(config)
        gemm = entries.get("gemm_backend_config", entries)
        if isinstance(gemm, dict) and isinstance(stated := gemm.get("precision_config"), dict):
            precisions = stated["operand_precision"] if isinstance(stated.get("operand_precision"), list) else ()
            algorithm = stated.get("algorithm", "")
    return [str(each).lower() for each in precisions], str(algorithm).lower().removeprefix("alg_")
