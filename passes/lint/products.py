"""The rule about products in a wider type than the program otherwise computes in."""

from collections.abc import Iterator

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.gpus import gpu_named
from hlotool.passes.analysis.origin import origin
from hlotool.passes.lint.finding import Waste, place_of
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats import Stats
from hlotool.passes.stats.compilation import Compilation
from hlotool.passes.stats.flow import Flow, shape_of
from hlotool.passes.stats.products import Method, operand_type
from hlotool.passes.stats.work import Launch

_USUAL_SHARE = 0.2  # of the products' flops, or of their number, that makes a type the program's own
_LEAST_FLOPS = 10**8  # on a device, in all runs of one product


def wide_product(subject: Subject) -> Iterator[Waste]:
    """XLA:CPU widens all narrow products itself, so the module that XLA was given is the one to read."""
    source = subject.program.compilation.source
    if not _mixes_widths(source or subject.module):
        return
    stats = Stats(Compilation(source)) if source else subject.stats
    if not stats.program:
        return
    module, flow, gpu = stats.program.module, stats.program.flow, gpu_named(subject.roofline.gpu)
    products = {each: _product_in(each.inst) for each in stats.kernels if each.arithmetic.matrix_flops}
    types = {each: operand_type(product) for each, product in products.items()}
    if module.header.is_scheduled and all(each.bits == 32 for each in types.values()):
        return
    promoted = {each: _narrow_sources(flow, product) for each, product in products.items()}
    usual = _usual_types(types, promoted)
    part = _total_flops(subject.stats.kernels) / (_total_flops(stats.kernels) or 1)  # of one device
    for kernel, product in products.items():
        wide, method, sources = types[kernel], kernel.arithmetic.method, promoted[kernel]
        narrow = sources[0] if sources else usual.get(wide)
        flops = kernel.arithmetic.matrix_flops * kernel.runs * part
        if not narrow or flops < _LEAST_FLOPS or (method.is_asked_for and len(sources) < 2):
            continue
        seconds = flops / method.flops_per_second(gpu) - flops / Method(narrow.bytes).flops_per_second(gpu)
        place = origin(module, product if product.common.metadata else kernel.inst)
        why = f"although an operand comes from {narrow}" if sources else f"where other products are in {narrow}"
        sides = " and ".join(str(each.shape) for each in product.operands[:2])
        problem = f"{place_of(place, product)}: the product of {sides} runs in {wide}, {why}"
        advice = f"Convert both to {narrow}, or set the layer's `dtype`; `preferred_element_type` keeps a wide sum."
        size = round(sum(each.shape.byte_size for each in product.operands[:2]) * kernel.runs * part)
        yield Waste(product, place, problem, advice, size, seconds)


def _total_flops(kernels: list[Launch]) -> int:
    return sum(each.arithmetic.matrix_flops * each.runs for each in kernels)


def _mixes_widths(module: Module) -> bool:
    """A quick test, which spares most programs a second analysis."""
    widths, widest = set[int](), 0
    for inst in module.instructions():
        if inst.shape.dims and inst.shape.element_type.is_float:
            widths.add(inst.shape.element_type.bits)
        if (Trait.PRODUCT in inst.op.traits or inst.opcode == "custom-call") and len(inst.operands) > 1:
            widest = max(widest, operand_type(inst).bits)
    return widest >= 32 and min(widths, default=widest) < widest


def _product_in(kernel: Inst) -> Inst:
    inside = kernel.attrs.calls.instructions if kernel.opcode == "fusion" else []
    return next((each for each in inside if Trait.PRODUCT in each.op.traits), kernel)


def _is_narrower(narrow: ElementType, wide: ElementType) -> bool:
    """Bytes are for storage, and a product widens them by design."""
    return wide.is_float and narrow.is_float and wide.bits > narrow.bits >= 16


def _narrow_sources(flow: Flow, product: Inst) -> list[ElementType]:
    """For each operand that was only converted from a narrower float, that type."""
    wide, found = operand_type(product), []
    for operand in product.operands[:2]:
        steps = flow.history(Part(operand))
        types = [shape_of(each).element_type for each in steps]
        types += [each.inst.operands[0].shape.element_type for each in steps if each.inst.opcode == "convert"]
        found += [each for each in types if _is_narrower(each, wide)][:1]
    return found


def _usual_types(
    types: dict[Launch, ElementType], promoted: dict[Launch, list[ElementType]]
) -> dict[ElementType, ElementType]:
    """For each type of product, a narrower one that much of the program uses, or was meant to."""
    meant: dict[ElementType, list[Launch]] = {}
    for kernel, own in types.items():
        meant.setdefault(next(iter(promoted[kernel]), own), []).append(kernel)
    total = _total_flops(list(types))
    common = [
        each
        for each, kernels in meant.items()
        if _total_flops(kernels) >= _USUAL_SHARE * total or len(kernels) >= _USUAL_SHARE * len(types)
    ]
    return {wide: narrow for wide in set(types.values()) for narrow in common if _is_narrower(narrow, wide)}
