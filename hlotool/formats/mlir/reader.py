"""From StableHLO or MHLO text to a module: the functions, the entry's signature and the header."""

import json
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter

from hlotool.formats.binaries import mlir_text
from hlotool.formats.mlir import annotations, chlo, read_arrays, read_control, read_quantized, read_symbolic, shardy
from hlotool.formats.mlir.pretty import PrettyParser
from hlotool.formats.mlir.scope import Context, Scope
from hlotool.formats.mlir.syntax import Dictionary, FunctionType, Operation, Value
from hlotool.formats.mlir.types import write_type
from hlotool.formats.mlir.view import View
from hlotool.formats.names import as_name
from hlotool.formats.placeholder import PLACEHOLDER
from hlotool.ir.collector import collector_paused
from hlotool.ir.common import MAIN_THREAD, Header
from hlotool.ir.errors import Diagnostic, HloError, LimitError, Source, Span, UnsupportedError
from hlotool.ir.folding import Evaluate, Known, KnownValues
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.groups import Mesh
from hlotool.ir.shape import Shape, compatible, one_or_tuple, tuple_shape
from hlotool.ir.threads import stamp_thread
from hlotool.ir.values import Aliasing, Sharding
from hlotool.text.scanner import KEYWORDS, ParseError

_RULES = read_arrays.RULES | read_control.RULES | chlo.RULES | read_quantized.RULES
_MOST_SPECIALISATIONS = 1 << 16  # of all functions together


def from_mlir(text: str | bytes) -> Module:
    """Read StableHLO or MHLO, in generic or pretty form, or with jaxlib as bytecode. The module is not verified."""
    if not isinstance(text, str):
        text = mlir_text(bytes(text), "<bytes>") or text.decode(errors="surrogateescape")
    return _read(Source(text), 0, len(text))


def outcome_of(source: Source, start: int, end: int) -> Module | HloError:
    """The module in a part of a text or, in its place, the reason why it cannot be read."""
    try:
        return _read(source, start, end)
    except HloError as error:
        return error


def _read(source: Source, start: int, end: int) -> Module:
    """A module with symbolic sizes can be read again with static ones. Until then it may be only a placeholder."""
    with collector_paused():
        reader = _parsed(source, start, end)
        try:
            module = reader.read()
        except UnsupportedError as error:
            if not reader.is_symbolic or isinstance(error, LimitError):
                raise
            module = reader.placeholder(error.diagnostics[0])
    if reader.is_symbolic:
        module.refiner = partial(_refined, source, start, end)
    return module


@collector_paused()
def _refined(source: Source, start: int, end: int, shapes: Sequence[Shape], evaluate: Evaluate) -> Module:
    try:
        return _parsed(source, start, end).refine(shapes, evaluate)
    except RecursionError:
        raise LimitError("calls and regions nest too deeply to be refined", Span(source, start, start)) from None


def _parsed(source: Source, start: int, end: int) -> "_ModuleReader":
    parser = PrettyParser(source, start, end)
    try:
        operations = parser.read_file().operations
    except ParseError as error:
        failed_at = error.diagnostic.span.start if error.diagnostic.span else start
        raise parser.foreign_op(start, failed_at) or HloError([error.diagnostic]) from None
    module = Operation("builtin.module", source, start)
    while len(operations) == 1 and operations[0].name == "module" and operations[0].regions:
        module = operations[0]
        operations = module.regions[0].operations
    return _ModuleReader(Context(parser, _RULES), module, operations)


class _ModuleReader:
    def __init__(self, context: Context, module: Operation, operations: list[Operation]) -> None:
        self._context = context
        self._module = View(module, context.meshes)
        self._functions: dict[str, View] = {}
        self._computations: dict[Hashable, Computation] = {}
        self.is_symbolic = context.parser.saw_unbounded
        context.function = self._computation
        if context.parser.quantized:
            context.wrappers.append(read_quantized.with_quantized)
        for operation in operations:
            view = View(operation, context.meshes)
            if operation.name not in ("func", "mesh"):
                view.fail("expected one module, with functions and meshes in it")
            name = view.get("sym_name", str)
            if name in self._functions or name in context.meshes:
                raise HloError(f"@{name} is defined twice", operation.span, "duplicate-name")
            if operation.name == "mesh":
                context.meshes[name] = view.get("mesh", Mesh)
            elif operation.regions and operation.regions[0].operations:
                self._functions[name] = view

    def read(self) -> Module:
        entry = self._entry()
        for name in self._call_order(entry):
            self._computations[name] = self._function(name, is_entry=name == entry)
        return self._module_around(self._computations[entry], entry)

    def refine(self, shapes: Sequence[Shape], evaluate: Evaluate) -> Module:
        """Read with these shapes for the entry's arguments. Each function is read anew for the sizes of each call."""
        entry = self._entry()
        self._context.known = KnownValues(evaluate)
        self._context.wrappers.insert(0, read_symbolic.with_sizes)
        return self._module_around(self._function(entry, shapes, is_entry=True), entry)

    def placeholder(self, reason: Diagnostic) -> Module:
        """The entry's signature, around one call that says why there is no more."""
        entry = self._entry()
        view = self._functions[entry]
        region = view.operation.regions[0]
        scope = Scope(self._context, entry, view.operation)
        shape = one_or_tuple(value.shape for value in region.operations[-1].operands)
        root = scope.add(
            "custom-call", *scope.parameters(region.arguments), shape=shape, custom_call_target=PLACEHOLDER
        )
        root.common = root.common.replace(backend_config=reason.message)
        if reason.span:
            root.start, root.end = reason.span.start, reason.span.end
        scope.computation.root = root
        return self._module_around(scope.computation, entry)

    def _computation(self, name: str, operands: Sequence[Inst] | None) -> Computation | None:
        known = self._context.known
        if known is None or name not in self._functions:
            return self._computations.get(name)
        if len(operands or ()) != len(self._functions[name].operation.regions[0].arguments):
            operands = None
        shapes = tuple(each.shape for each in operands or ())
        # Floats decide no sizes, and would only make more copies.
        values = tuple(None if each.shape.element_type.is_float else known.of(each) for each in operands or ())
        if (key := (name, shapes, values)) not in self._computations:
            if len(self._computations) >= _MOST_SPECIALISATIONS:
                raise LimitError(
                    f"refining makes over {_MOST_SPECIALISATIONS:,} copies of functions", self._module.span()
                )
            self._computations[key] = self._function(name, shapes, values)
        return self._computations[key]

    def _module_around(self, computation: Computation, entry: str) -> Module:
        name = as_name(self._module.get("sym_name", str, entry))
        name += "_" * (name in KEYWORDS)  # no % sets a module's name apart from a keyword
        module = Module(name, callees_first([computation]), computation, self._header(self._functions[entry]))
        module.stack_frames = self._context.parser.locations.stack_frames()
        module.source_faults = self._context.faults
        module.span = self._module.operation.span
        for inst in module.instructions():
            if inst.opcode == "async-start":
                stamp_thread(inst.attrs.calls, inst.attrs.async_execution_thread)
        return module

    def _entry(self) -> str:
        public = [name for name, view in self._functions.items() if view.raw("sym_visibility") in (None, "public")]
        candidates = ["main"] if "main" in self._functions else public or list(self._functions)
        if len(candidates) != 1:
            span = Span(self._context.parser.source, self._module.operation.start, self._module.operation.end)
            problem = f"has {len(candidates)} functions, and none is @main" if candidates else "has no function"
            raise HloError(f"the module {problem}", span, "entry")
        return candidates[0]

    def _callees(self, name: str) -> Iterator[str]:
        for operation in self._functions[name].operation.regions[0].walk():
            for key in read_control.CALLEE_KEYS:
                named = operation.attributes.get(key)
                for each in named if isinstance(named, list) else [named]:
                    if isinstance(each, str) and each in self._functions:
                        yield each

    def _call_order(self, entry: str) -> list[str]:
        """The functions that the entry reaches, each after those it calls."""
        callees: dict[str, list[str]] = {}
        pending = [entry]
        while pending:
            if (name := pending.pop()) not in callees:
                callees[name] = list(self._callees(name))
                pending += callees[name]
        try:
            return list(TopologicalSorter(callees).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = " calls ".join(f"@{name}" for name in cycle[:8]) + " ..." * (len(cycle) > 8)
            raise HloError(
                f"HLO has no recursion, but {shown}", self._functions[cycle[0]].span(), "call-cycle"
            ) from None

    def _function(
        self, name: str, shapes: Sequence[Shape] = (), values: Sequence[Known] = (), is_entry: bool = False
    ) -> Computation:
        view = self._functions[name]
        region = view.operation.regions[0]
        scope = Scope(self._context, name, view.operation)
        scope.computation.thread = view.get("execution_thread", str, MAIN_THREAD)
        parameters = scope.parameters(region.arguments, shapes)
        for parameter, value in zip(parameters, values, strict=False):
            if self._context.known:
                self._context.known.assume(parameter, value)
        for parameter, each in zip(parameters, _listed(view, "arg_attrs"), strict=False):
            annotations.annotate(parameter, each)
            if "mhlo.parameter_replication" in each or "mhlo.is_same_data_across_replicas" in each:
                flags = each.each("mhlo.parameter_replication", bool) or [
                    each.raw("mhlo.is_same_data_across_replicas") is True
                ]
                parameter.attrs = parameter.attrs.replace(parameter_replication=tuple(flags))
        returned = scope.run(region)
        declared = tuple_shape(view.get("function_type" if "function_type" in view else "type", FunctionType).results)
        if not compatible(found := tuple_shape(value.shape for value in returned), declared):
            got, wanted = (f"({', '.join(map(write_type, each.elements))})" for each in (found, declared))
            raise HloError(f"@{name} must return {wanted}, not {got}", region.operations[-1].span, "result-shape")
        results = _listed(view, "res_attrs")
        if (
            is_entry
            and len(results) == len(returned)
            and any("mhlo.sharding" in v or "sdy.sharding" in v for v in results)
        ):
            scope.computation.root = _sharded_root(scope, returned, results)
            return scope.computation
        return scope.finish(returned)

    def _header(self, entry: View) -> Header:
        module = self._module
        returned = entry.operation.regions[0].operations[-1].operands
        is_tuple = len(returned) != 1
        aliases, donors = [], []
        for each in map(module.inside, module.each("mhlo.input_output_alias", Dictionary)):
            alias = each.member("alias")
            source = alias.integer("parameter_number"), alias.integers("parameter_index", ())
            output = each.integers("output_index", ())
            if output == (0,) and not is_tuple and not returned[0].shape.is_tuple:
                output = ()  # XLA turns a tuple of one into a plain result, but leaves the index
            aliases.append(Aliasing(output, *source, alias.raw("kind") == "must_alias"))
        for number, each in enumerate(_listed(entry, "arg_attrs")):
            if "tf.aliasing_output" in each:
                aliases.append(Aliasing((each.integer("tf.aliasing_output"),) * is_tuple, number, ()))
            elif each.get("jax.buffer_donor", bool, False):
                donors.append((number, ()))
        frontend = annotations.frontend_attributes(module)
        names = [each.get("jax.result_info", str, "") for each in _listed(entry, "res_attrs")]
        if set(names) - {"", "result"}:
            frontend["jax.result_info"] = json.dumps(names)
        if self._context.meshes:
            frontend["xla.sdy.meshes"] = shardy.write_meshes(self._context.meshes)
        return Header(
            input_output_alias=tuple(dict.fromkeys(aliases)),
            buffer_donor=tuple(donors),
            replica_count=_count(module, "mhlo.num_replicas"),
            num_partitions=_count(module, "mhlo.num_partitions"),
            frontend_attributes=tuple(sorted(frontend.items())),
        )


def _count(module: View, key: str) -> int:
    return count if (count := module.integer(key, 1)) > 0 else module.fail(f"{key} must be positive", key)


def _listed(function: View, key: str) -> list[View]:
    return [function.inside(each) for each in function.each(key, Dictionary)]


def _sharded_root(scope: Scope, returned: list[Value], results: list[View]) -> Inst:
    """The root carries the results' shardings, and a custom-call on each result carries Shardy's own."""
    parts: list[Inst] = []
    leaves: list[Sharding] = []
    for value, view in zip(returned, results, strict=True):
        part = scope.value(value)
        if isinstance(own := view.raw("sdy.sharding"), shardy.TensorSharding):
            part = read_control.marker(
                scope, "FuncResultSharding", [part], part.shape, sharding=shardy.per_value([own])
            )
        sharding = annotations.sharding_of(view, part.shape) or annotations.REPLICATED
        leaves += sharding.elements or [sharding] * len(list(part.shape.leaves()))
        parts.append(part)
    if len(parts) > 1:
        root = scope.add("tuple", *parts)
    else:
        root = scope.add("reshape" if parts[0].shape.is_array else "copy", parts[0], shape=parts[0].shape)
    sharding = Sharding("tuple", elements=tuple(leaves)) if root.shape.is_tuple else leaves[0]
    root.common = root.common.replace(sharding=sharding)
    return root
