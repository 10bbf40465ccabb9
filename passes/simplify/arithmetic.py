"""The arithmetic of real devices, written out as plain ops. Each of these changes results, as the device does."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.types import ElementType

_F32_EXPONENT_BITS = 8
_BF16_BITS, _TF32_BITS = 7, 10
_THREE_PASSES_BITS = 15  # two bf16 numbers for each operand, without the product of their small halves
# The exponent and mantissa bits that an algorithm keeps of each operand. The others are about as good as f32.
_ALGORITHMS = {
    "dot_f16_f16_f16": (5, 10),
    "dot_f16_f16_f32": (5, 10),
    "dot_bf16_bf16_bf16": (_F32_EXPONENT_BITS, _BF16_BITS),
    "dot_bf16_bf16_f32": (_F32_EXPONENT_BITS, _BF16_BITS),
    "dot_bf16_bf16_f32_x3": (_F32_EXPONENT_BITS, _THREE_PASSES_BITS),
    "dot_tf32_tf32_f32": (_F32_EXPONENT_BITS, _TF32_BITS),
}


class Arithmetic(NamedTuple):
    what: str  # as a message names it
    description: str
    applies: Callable[[Inst], bool]
    rewrite: Callable[[Rewriter, Inst], None]

    def sites(self, module: Module) -> list[Inst]:
        return list(filter(self.applies, module.instructions()))

    def apply(self, module: Module, only: Collection[Inst] | None = None) -> Module:
        """A copy of a verified module that computes so, everywhere or `only` at some of its sites."""
        edit = Rewriter(module)
        for original, copy in list(zip(module.instructions(), edit.instructions(), strict=True)):
            if self.applies(original) and (only is None or original in only):
                self.rewrite(edit, copy)
        return edit.finish()


def contracted_product(inst: Inst) -> Inst | None:
    """The product that a compiler would fuse into an f32 sum. XLA makes one of a division by a constant."""
    if inst.opcode not in ("add", "subtract") or inst.shape.element_type is not ElementType.F32:
        return None
    return next((each for each in inst.operands if each.opcode == "multiply" or _divides_by_constant(each)), None)


def _divides_by_constant(inst: Inst) -> bool:
    if inst.opcode != "divide":
        return False
    divisor = inst.operands[1]
    return (divisor.operands[0] if divisor.opcode == "broadcast" else divisor).opcode == "constant"


def _contract(edit: Rewriter, total: Inst) -> None:
    """An f64 holds the product of two f32 exactly."""

    def wide(value: Inst) -> Inst:
        return edit.emit("convert", value, origin=total, shape=value.shape.with_type(ElementType.F64))

    product = contracted_product(total)
    assert product
    left, right = product.operands
    if product.opcode == "divide":
        one = edit.emit("broadcast", edit.constant(1.0, "f32[]", origin=total), shape=right.shape, dimensions=())
        right = edit.emit("divide", one, right, origin=product)
        edit.change(product, opcode="multiply", operands=[left, right])
    exact, place = edit.emit("multiply", wide(left), wide(right), origin=product), total.operands.index(product)
    terms = [exact if at == place else wide(each) for at, each in enumerate(total.operands)]
    edit.change(total, opcode="convert", operands=[edit.emit(total.opcode, *terms, origin=total)])


def _rounded_products(what: str, description: str, bits_for: dict[str, int]) -> Arithmetic:
    """`bits_for` has the mantissa bits that each `operand_precision` keeps."""

    def formats(inst: Inst) -> dict[int, tuple[int, int]]:
        if Trait.PRODUCT not in inst.op.traits or inst.opcode == "scaled-dot":
            return {}
        algorithm, precisions = (
            getattr(inst.attrs, "algorithm", "unset"),
            inst.attrs.operand_precision or ["default"] * 2,
        )
        by_precision = [(_F32_EXPONENT_BITS, bits_for[each]) if each in bits_for else None for each in precisions]
        wanted = by_precision if algorithm == "unset" else [_ALGORITHMS.get(algorithm)] * 2
        pairs = enumerate(zip(inst.operands[:2], wanted, strict=False))
        return {at: bits for at, (operand, bits) in pairs if bits and operand.shape.element_type is ElementType.F32}

    def rewrite(edit: Rewriter, inst: Inst) -> None:
        operands = list(inst.operands)
        for at, (exponent, mantissa) in formats(inst).items():
            operands[at] = edit.emit(
                "reduce-precision", operands[at], origin=inst, exponent_bits=exponent, mantissa_bits=mantissa
            )
        edit.change(inst, operands=operands)

    return Arithmetic(what, description, lambda inst: bool(formats(inst)), rewrite)


ARITHMETICS = {
    "fma": Arithmetic(
        "a fused multiply-add",
        "Do not round an f32 product before the sum that takes it, as CPUs and GPUs do not",
        lambda inst: contracted_product(inst) is not None,
        _contract,
    ),
    "tf32": _rounded_products(
        "a GPU's TF32 product",
        "Round the f32 operands of dots and convolutions as a GPU's tensor cores do",
        {"default": _TF32_BITS, "high": _TF32_BITS},
    ),
    "tpu-bf16": _rounded_products(
        "a TPU's bf16 product",
        "Round the f32 operands of dots and convolutions as a TPU does",
        {"default": _BF16_BITS, "high": _THREE_PASSES_BITS},
    ),
}
