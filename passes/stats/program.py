"""One device's module as its author knows it: by the mesh, the names of the arguments and the global shapes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.tree import Path
from hlotool.ir.values import PythonFrame, Sharding
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.analysis.names import argument_name, op_name
from hlotool.passes.analysis.origin import Origin, origin, origins_of, short_line, user_frame
from hlotool.passes.analysis.sharing import device_bytes
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.tilings import leaf_shardings
from hlotool.passes.stats.compilation import Compilation
from hlotool.passes.stats.flow import Flow, is_constraint
from hlotool.passes.stats.mesh import DeviceMesh, Spec, axes_in, mesh_in

_WEIGHT_WORDS = re.compile(
    r"param|weight|kernel|embed|bias|table|model|vars|layer|(?<![a-z])w(?![a-z]{2})", re.IGNORECASE
)
_TOP_LEVEL = re.compile(r"[^\[.]*")
_TWO_LEVELS = re.compile(r"[^\[.]*(?:\[[^\]]*\]|\.\w+)?")


class Argument(NamedTuple):
    """One array that the program is called with."""

    parameter: Inst
    path: Path  # within a parameter that is a tuple
    name: str
    shape: Shape  # in the module at hand
    whole: Shape | None  # over all devices
    spec: Spec | None
    is_replicated: bool  # there are several devices, and each is known to hold all of it
    device_bytes: int  # also in a module that is not partitioned yet

    @property
    def is_named(self) -> bool:
        """By its author. Otherwise `name` is the parameter's."""
        return not self.name.startswith("%")

    @property
    def top_level(self) -> str:
        """`state`, of `state['opt'][0].mu`. All that have no name have ""."""
        return _TOP_LEVEL.findall(self.name)[0] or self.name if self.is_named else ""

    @property
    def family(self) -> str:
        """`state['opt']`, of the same."""
        return _TWO_LEVELS.findall(self.name)[0] or self.name if self.is_named else ""

    @property
    def is_named_as_weight(self) -> bool:
        return self.shape.element_type.is_float and bool(_WEIGHT_WORDS.search(self.name))

    @property
    def layout(self) -> str:
        """Such as "f32[3,192,64] cut over tp and fsdp"."""
        if self.is_replicated:
            return f"{self.shape} on every device"
        if self.whole and self.spec and axes_in(self.spec):
            return f"{self.whole} cut over {' and '.join(axes_in(self.spec))}"
        is_cut = self.whole and self.whole.size > self.shape.size > 0
        return f"{self.whole} cut into {self.shape}" if is_cut else str(self.shape)


class Constraint(NamedTuple):
    """A `with_sharding_constraint`."""

    origin: Origin
    shape: Shape
    spec: Spec


class Program:
    """`module` is the verified form of the compilation's."""

    def __init__(self, compilation: Compilation, module: Module, grid: Grid, is_per_device: bool) -> None:
        self.compilation, self.module, self.grid, self.is_per_device = compilation, module, grid, is_per_device
        self.partitions = max(grid.partitions, module.header.num_partitions)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.module)

    @cached_property
    def global_module(self) -> Module | None:
        """The module whose shapes are those of whole arrays, where they may be cut."""
        if self.partitions == 1:
            return None
        is_global = not self.is_per_device and not self.module.header.is_scheduled
        return self.compilation.source or (self.module if is_global else None)

    @cached_property
    def mesh(self) -> DeviceMesh | None:
        stated = self.global_module and mesh_in(self.global_module, self.partitions)
        return stated or mesh_in(self.module, self.partitions)

    @cached_property
    def arguments(self) -> dict[tuple[Inst, Path], Argument]:
        ours = self.module.entry.parameters
        theirs = self.global_module.entry.parameters if self.global_module else []
        twins = dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else {}
        return {(each, found.path): found for each in ours for found in self._leaves(each, twins.get(each))}

    def _leaves(self, parameter: Inst, twin: Inst | None) -> Iterator[Argument]:
        name = argument_name(parameter) or (twin and argument_name(twin)) or self._unnamed(parameter)
        leaves = list(parameter.shape.indexed_leaves())
        shardings: list[Sharding | None] = [self.module.parameter_sharding(parameter)]
        if parameter.shape.is_tuple:
            shardings = leaf_shardings(parameter)
        for (path, shape), sharding in zip(leaves, shardings, strict=True):
            whole = twin.shape.at(path) if twin else None
            whole = whole if whole and whole.rank == shape.rank else None
            spec = None
            if self.mesh:
                stated = self.mesh.stated_spec(twin) if twin and whole and not path else None
                spec = self.mesh.spec_of(sharding, shape.rank) if stated is None else stated
            if whole and twin is not parameter:
                is_replicated = whole.dims == shape.dims
            else:
                is_uncut = sharding is not None and sharding.kind == "replicated"
                is_replicated = self.partitions > 1 and (is_uncut if spec is None else not axes_in(spec))
            if self.mesh and spec is not None and not whole:
                dims = (size * self.mesh.size_of(axes or ()) for size, axes in zip(shape.dims, spec, strict=True))
                whole = Shape(shape.element_type, tuple(dims))
            indices = "".join(f"[{index}]" for index in path)
            pieces = self.mesh.size_of(axes_in(spec)) if self.mesh and spec and not self.is_per_device else 1
            held = device_bytes(shape) // pieces
            yield Argument(parameter, path, name + indices, shape, whole, spec, is_replicated, held)

    def _unnamed(self, parameter: Inst) -> str:
        """Among named arguments, one without a name is an array of a closure, which JAX passes before the others."""
        has_names = argument_name(self.module.entry.parameters[-1]) is not None
        lines = (origin(self.module, user).user_line for user in parameter.users if has_names)
        line = next(filter(None, lines), None)
        return f"%{parameter.name} (captured, for {short_line(line)})" if line else f"%{parameter.name}"

    def argument_at(self, part: Part) -> Argument | None:
        return self.arguments.get((part.inst, part.path))

    def is_weight(self, argument: Argument) -> bool:
        """By its name, or because the program gives a new value for it."""
        is_updated = (argument.shape.element_type, argument.shape.dims) in self._result_types
        return argument.is_named_as_weight or (is_updated and argument.shape.element_type.is_float)

    @cached_property
    def _result_types(self) -> set[tuple[object, tuple[int, ...]]]:
        root = self.module.entry.root.shape
        return {(leaf.element_type, leaf.dims) for leaf in root.leaves()} if root.is_tuple else set()

    @cached_property
    def has_manual_regions(self) -> bool:
        """Inside them even the global module has one device's shapes."""
        return self.global_module is not None and any(map(is_marker, self.global_module.instructions()))

    def global_twins(self, inst: Inst) -> list[list[Inst]]:
        """The instructions of the global module that this one may come from: by its name, and then by its line."""
        if not self.global_module:
            return []
        keys = op_name(inst), user_frame(origins_of(self.module).stack(inst))
        return [self._global_index[key] for key in keys if key and key in self._global_index]

    @cached_property
    def _global_index(self) -> dict[str | PythonFrame | None, list[Inst]]:
        """One instruction for each signature, as layers repeat."""
        index: defaultdict[str | PythonFrame | None, dict[object, Inst]] = defaultdict(dict)
        if module := self.global_module:
            for inst in module.instructions():
                if inst.common.metadata and inst.shape.rank:
                    signature = (inst.shape.dims, *(each.shape.dims for each in inst.operands))
                    for key in (op_name(inst), user_frame(origins_of(module).stack(inst))):
                        index[key].setdefault(signature, inst)
        return {key: list(found.values()) for key, found in index.items()}

    @cached_property
    def constraints(self) -> list[Constraint]:
        module, mesh = self.global_module, self.mesh
        if not module or not mesh:
            return []
        stated = [(inst, mesh.stated_spec(inst)) for inst in module.instructions() if is_constraint(inst)]
        return [Constraint(origin(module, inst), inst.shape, spec) for inst, spec in stated if spec is not None]
