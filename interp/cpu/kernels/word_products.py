"""The instructions behind each `WordProduct`, and the processors that have them."""

from hlotool.interp.codegen.llvm import Val
from hlotool.interp.codegen.processor import WordProduct
from hlotool.interp.cpu.target import Target

_PMADDWD = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd", 4: "llvm.x86.sse2.pmadd.wd"}


def word_products_of(target: Target) -> tuple[WordProduct, ...]:
    has = {
        WordProduct.MIXED_BYTES: target.has("avx512vnni") or target.has("avxvnni"),
        WordProduct.SIGNED_BYTES: target.is_arm and target.has("dotprod"),
        WordProduct.SHORTS: target.is_x86,
        # It pays on AMD's processors, which alone have SSE4a. Intel's are not known to gain by it.
        WordProduct.BFLOATS: target.has("avx512bf16") and target.has("sse4a"),
    }
    return tuple(product for product in WordProduct if has[product])


def _most_lanes(product: WordProduct, target: Target) -> int:
    """A processor's widest registers may lack an instruction that its narrower ones have."""
    match product:
        case WordProduct.MIXED_BYTES:
            return 16 if target.has("avx512vnni") else 8
        case WordProduct.SHORTS:
            return 16 if target.has("avx512bw") else 8 if target.has("avx2") else 4
        case WordProduct.SIGNED_BYTES:
            return 4
        case WordProduct.BFLOATS:
            return 16


def add_products(product: WordProduct, total: Val, left: Val, right: Val, target: Target) -> Val:
    """Add to each lane the products of the numbers in the two operands' words."""
    f, lanes = total.function, total.lanes
    if lanes > _most_lanes(product, target):
        low, high = (
            add_products(product, total.shuffle(half), left.shuffle(half), right.shuffle(half), target)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)
    match product:
        case WordProduct.MIXED_BYTES:
            return f.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", "i32", [total, left, right], lanes)
        case WordProduct.SHORTS:
            return total + f.call(_PMADDWD[lanes], "i32", [left.recut("i16"), right.recut("i16")], lanes)
        case WordProduct.SIGNED_BYTES:
            return f.call("llvm.aarch64.neon.sdot.v4i32.v16i8", "i32", [total, left.recut("i8"), right.recut("i8")], 4)
        case WordProduct.BFLOATS:
            arguments = [total, left.recut("bfloat"), right.recut("bfloat")]
            return f.call("llvm.x86.avx512bf16.dpbf16ps.512", "float", arguments, lanes)


def add_bfloat_products_plainly(total: Val, left: Val, right: Val) -> Val:
    """The same for bf16, by multiply-adds, which keep denormals. The order is that of the instruction."""
    total = (left.bits() & 0xFFFF0000).as_float().fma((right.bits() & 0xFFFF0000).as_float(), total)
    return (left.bits() << 16).as_float().fma((right.bits() << 16).as_float(), total)
