"""Top-k, and CUB's radix sort and scan."""

from hlotool.ir import attrs as a
from hlotool.ir.values import WindowDim
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor


def _top_k(call: Call) -> list[Tensor]:
    """As the op `topk`."""
    (x,), values = call.arrays(1), call.result()
    call.require(values.rank, "a dimension to choose from")
    found = call.parts(call.add("topk", [x.inst], a.TopK(k=values.dims[-1])))
    return [part.reshape(*call.result(index).dims) for index, part in enumerate(found)]


def _radix_sort(call: Call) -> list[Tensor]:
    """A stable sort. NaNs are ordered by their signs, and the two zeros are equal.

    Keys, and perhaps values, along the last dimension. It is stable in both directions.
    """
    operands = call.arrays(1, 2)
    keys = operands[0]
    call.require(keys.rank, "a dimension to sort")
    # CUB orders floats by their bits, so NaNs by their signs, but takes the two zeros as equal.
    columns = [keys.where(keys.compare("NE", 0), 0), *operands] if keys.type.is_float else operands
    direction = "GT" if call.config.flag("descending") else "LT"
    order = a.Compare(direction=direction, type="TOTALORDER" if keys.type.is_float else None)
    comparator = call.scalar_function("compare", [each.type for each in columns for _ in range(2)], order)
    attrs = a.Sort(dimensions=(keys.rank - 1,), is_stable=True, to_apply=comparator)
    ordered = call.op("sort", *columns, attrs=attrs)
    return call.parts(ordered.inst)[-len(operands) :] if len(columns) > 1 else [ordered]


def _scan(call: Call) -> list[Tensor]:
    """Running sums, in either direction.

    Running sums along the middle dimension of the operand's memory, seen as [columns, row, vectors].
    """
    (x,), config = call.arrays(1), call.config
    if not config.is_one_of("kind", "SUM", 1):
        call.refuse("a scan that is no sum")
    call.require(x.inst.shape.minor_to_major == call.result().minor_to_major, "one layout for operand and result")
    dims = [config.integer(f"{name}_length") for name in ("column", "row", "vector")]
    before, after = (0, dims[1] - 1) if config.flag("is_reverse") else (dims[1] - 1, 0)
    window = WindowDim(1), WindowDim(dims[1], pad_low=before, pad_high=after), WindowDim(1)
    attrs = a.ReduceWindow(window=window, to_apply=call.scalar_function("add", [x.type] * 2))
    stored = x.in_memory_order()
    sums = call.op("reduce-window", stored.reshape(*dims), call.full(0, x.type), attrs=attrs)
    return [sums.reshape(*stored.dims).spread(x.dims, x.inst.shape.minor_to_major[::-1])]


EXPANSIONS: dict[str, Expansion] = {
    "TopK": _top_k,
    "__gpu$TopK": _top_k,
    "__cub$DeviceRadixSort": _radix_sort,
    "__cub$DeviceRadixSortUnassignedScratchSize": _radix_sort,
    "xla.gpu.ext.cub_scan": _scan,
    "xla.gpu.ext.cub_scan_unassigned_scratch_size": _scan,
    "xla.gpu.ext.cub_sort_keys": _radix_sort,
    "xla.gpu.ext.cub_sort_pairs": _radix_sort,
    "xla.gpu.ext.cub_sort_unassigned_scratch_size": _radix_sort,
}
