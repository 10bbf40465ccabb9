"""A module as XLA runs it, on all its devices at once."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hlotool.formats.proto.files import read_proto
from hlotool.interp.base.engine import Device, Steps, Trace
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Array, Value, dtype_of, flatten, unflatten
from hlotool.interp.devices.regions import join, split
from hlotool.interp.xla.child import Child, child_for
from hlotool.ir.common import Header
from hlotool.ir.cursor import Cursor
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.shape import Shape
from hlotool.passes.export import to_mlir
from hlotool.passes.placing.placement import Placement, device_grid
from hlotool.passes.spmd.tilings import Tiling, parameter_tiling
from hlotool.passes.transform.library.own import own_function

_KEYS = itertools.count()


class XlaEngine:
    """A global program is partitioned by XLA, so its arguments are cut up and its results joined."""

    backend = "xla"

    def __init__(self, placement: Placement) -> None:
        self._module = module = placement.source
        for inst in module.instructions():
            if inst.opcode in ("infeed", "outfeed") or (inst.opcode == "custom-call" and _calls_python(inst)):
                raise UnsupportedError(f"the xla backend cannot reach the host, as %{inst.name} does", inst.span)
        if not all(leaf.is_static for leaf in _leaves(module.entry.signature.parameters, module.entry.root.shape)):
            raise UnsupportedError("the xla backend takes no parameters or results of dynamic size")
        self._is_global = placement.grid.size == 1
        self._grid = device_grid(module)[0] if self._is_global else placement.grid
        self._text, self._key = to_mlir(_with_flat_signature(module)), next(_KEYS)
        self._proto = b""

    def _ready(self, deadline: float | None) -> Child:
        child = child_for(self._grid.size)
        request = self._key, self._text, *self._grid, self._is_global
        if proto := child.ask("compile", *request, deadline=deadline):
            self._proto = proto
        return child

    @cached_property
    def optimised(self) -> Module:
        """What XLA's passes made of the module."""
        if not self._proto:
            self._ready(None)
        return read_proto(self._proto, "<XLA's optimised module>")

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        yield from ()
        return self.run_all([arguments], [device.host], None)[0]

    def run_all(self, arguments: Sequence[Sequence[Value]], hosts: Sequence[Host], trace: Trace | None) -> list[Value]:
        child, count = self._ready(hosts[0].deadline), self._grid.size
        given = [[leaf for leaf in flatten(tuple(own)) if leaf is not None] for own in arguments]
        result = self._module.entry.root.shape
        is_cut = self._is_global and count > 1
        if is_cut:
            columns = [split(each, tiling, count) for each, tiling in zip(given[0], self._tilings[0], strict=True)]
            given = [[np.asarray(column[device]) for column in columns] for device in range(count)]
        results: list[list[Array]] = child.ask("run", self._key, given, deadline=hosts[0].deadline)
        if is_cut:
            results = [list(map(join, zip(*results, strict=True), self._tilings[1]))]
        return [_nested(result, own) for own in results]

    @cached_property
    def _tilings(self) -> tuple[list[Tiling], list[Tiling]]:
        """Of the parameters and of the results."""
        local, count, entry = self.optimised, self._grid.size, self._module.entry

        pairs = zip(local.entry.parameters, _leaves(entry.signature.parameters), strict=True)
        parameters = [parameter_tiling(each, local.parameter_sharding(each), 0, whole, count) for each, whole in pairs]
        root, sharding = local.entry.root, local.header.output_sharding
        wholes = enumerate(_leaves([entry.root.shape]))
        return parameters, [parameter_tiling(root, sharding, at, whole, count) for at, whole in wholes]


def _calls_python(call: Inst) -> bool:
    """XLA would look for the function in the child process, and crash."""
    return bool(own_function(call)) or "python" in call.attrs.custom_call_target


def _leaves(shapes: Sequence[Shape], *more: Shape) -> list[Shape]:
    return [leaf for shape in (*shapes, *more) for leaf in shape.leaves() if leaf.is_array]


def _nested(shape: Shape, arrays: Sequence[Array]) -> Value:
    remaining = iter(arrays)
    leaves = [
        np.asarray(next(remaining), dtype_of(leaf.element_type)) if leaf.is_array else None for leaf in shape.leaves()
    ]
    return unflatten(shape, leaves)


def _with_flat_signature(module: Module) -> Module:
    """XLA's runtime passes arrays, and neither tuples nor tokens."""
    inner, result = module.entry, module.entry.root.shape
    if all(
        each.is_array for each in (*inner.signature.parameters, *(result.elements if result.is_tuple else [result]))
    ):
        return module
    fresh = Names.of(module).fresh
    cursor = Cursor(Computation(fresh("flat")), fresh)
    arrays = iter([cursor.parameter(at, leaf) for at, leaf in enumerate(_leaves(inner.signature.parameters))])
    operands = [
        cursor.nest(
            shape, iter([next(arrays) if leaf.is_array else cursor.add("after-all") for leaf in shape.leaves()])
        )
        for shape in inner.signature.parameters
    ]
    leaves = cursor.leaves(cursor.emit("call", operands, {"to_apply": inner}))
    cursor.computation.root = cursor.add("tuple", [each for each in leaves if each.shape.is_array])
    header = Header(replica_count=module.header.replica_count, num_partitions=module.header.num_partitions)
    return Module(module.name, [*module.computations, cursor.computation], cursor.computation, header).clone()
