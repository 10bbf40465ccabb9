"""From a module in today's spelling to StableHLO or MHLO text: the functions and the module's attributes."""

from collections.abc import Mapping

from hlotool.formats.mlir import write_arrays, write_control
from hlotool.formats.mlir.block import Block, Export, Partitioning, result_shapes, string_map
from hlotool.formats.mlir.spelling import dictionary
from hlotool.formats.mlir.stated import MESHES, uses_shardy
from hlotool.formats.mlir.table import DIALECTS
from hlotool.formats.mlir.tokens import write_name, write_string
from hlotool.formats.mlir.types import write_type
from hlotool.formats.mlir.write_shardy import Shardy
from hlotool.ir import attrs as a
from hlotool.ir.common import MAIN_THREAD, Common, Header
from hlotool.ir.errors import Diagnostic, InputError, UnsupportedError
from hlotool.ir.fields import fields_of
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import Layout, Shape

_RULES = write_arrays.RULES | write_control.RULES
_CARRIED_HEADER = (
    "replica_count num_partitions frontend_attributes input_output_alias buffer_donor entry_computation_layout"
)
_CARRIED_COMMON = "sharding frontend_attributes metadata backend_config"


def write_mlir(module: Module, dialect: str) -> tuple[str, list[Diagnostic]]:
    """The text, and a warning for each kind of thing that it lacks. The text repeats those as comments."""
    if dialect not in DIALECTS:
        raise InputError(f"unknown dialect {dialect!r}; the dialects are {' and '.join(DIALECTS)}")
    partitioning = Shardy(module) if uses_shardy(module) else Partitioning()
    export = Export(module, dialect, _RULES, write_arrays.by_table, partitioning)
    _survey(export)
    functions = []
    while export.unwritten:
        functions.append(_function(export, export.unwritten.pop()))
    losses = export.losses()
    opening = f"module @{write_name(module.name)} attributes {dictionary(_module_attributes(module.header))} {{"
    comments = [f"// {each.message}" for each in losses]
    return "\n".join(
        [*comments, *export.locations.aliases, opening, *partitioning.declarations(), *functions, "}\n"]
    ), losses


def _survey(export: Export) -> None:
    """Note what no op has a place for."""
    module = export.module
    if module.header.unknown:
        export.lose("header attributes that are not known", module.span)
    for field in fields_of(Header):
        if field.name not in _CARRIED_HEADER.split() and getattr(module.header, field.name) != field.default:
            export.lose(field.key, module.span)
    if any(index for _, index in module.header.buffer_donor):
        export.lose("buffer donors inside tuples", module.span)
    others = [field for field in fields_of(Common) if field.name not in _CARRIED_COMMON.split()]
    for computation in module.computations:
        if computation.thread != MAIN_THREAD:
            export.lose("execution threads", computation.span)
        for inst in computation.instructions:
            if Trait.UNKNOWN in inst.op.traits or inst.common.unknown:
                what = f"attribute {inst.common.unknown[0][0]}" if inst.common.unknown else f"opcode {inst.opcode}"
                raise UnsupportedError(f"%{inst.name}: the unknown {what} cannot be translated", inst.span)
            found = {
                "control predecessors": inst.control_predecessors,
                "backend_config, other than a custom-call's": inst.common.backend_config
                and inst.opcode != "custom-call",
                "layouts": _has_layout(inst.shape) and getattr(inst.attrs, "operand_layout_constraints", None) is None,
                **{field.key: getattr(inst.common, field.name) != field.default for field in others},
            }
            for what in filter(found.get, found):
                export.lose(what, inst.span)


def _has_layout(shape: Shape) -> bool:
    return any(leaf.layout and leaf.layout != Layout(tuple(reversed(range(leaf.rank)))) for leaf in shape.leaves())


def _module_attributes(header: Header) -> dict[str, str]:
    found = {
        "mhlo.num_partitions": f"{header.num_partitions} : i32",
        "mhlo.num_replicas": f"{header.replica_count} : i32",
    }
    if described := [pair for pair in header.frontend_attributes if pair[0] != MESHES]:
        found["mhlo.frontend_attributes"] = string_map(described)
    aliases = []
    for each in header.input_output_alias:
        output, inside = (
            f"array<i64{': ' * bool(at)}{', '.join(map(str, at))}>" for at in (each.output_index, each.operand_index)
        )
        kind = write_string("must_alias" if each.must_alias else "may_alias")
        alias = dictionary({"kind": kind, "parameter_index": inside, "parameter_number": f"{each.operand} : i64"})
        aliases.append(dictionary({"alias": alias, "output_index": output}))
    return found | ({"mhlo.input_output_alias": f"[{', '.join(aliases)}]"} if aliases else {})


def _typed(export: Export, shape: Shape, attributes: Mapping[str, str]) -> str:
    return write_type(shape, export.dialect) + (f" {dictionary(attributes)}" if attributes else "")


def _parameter(export: Export, inst: Instruction[a.Parameter]) -> str:
    attributes = export.partitioning.of_parameter(inst)
    if inst.attrs.parameter_replication is not None:
        attributes["mhlo.parameter_replication"] = str(list(inst.attrs.parameter_replication)).lower()
    if inst.parent is export.module.entry and (inst.attrs.number, ()) in export.module.header.buffer_donor:
        attributes["jax.buffer_donor"] = "true"
    return _typed(export, inst.shape, attributes) + export.locations.location(inst)


def _results(export: Export, root: Inst) -> list[str]:
    pairs = zip(result_shapes(root.shape), export.partitioning.of_results(root), strict=True)
    return [_typed(export, shape, attributes) for shape, attributes in pairs]


def _function(export: Export, computation: Computation) -> str:
    root = computation.root
    block = Block(export, root)
    arguments = [block.argument(each.name, each.shape) for each in computation.parameters]
    pairs = zip(arguments, computation.parameters, strict=True)
    taken = ", ".join(f"{argument.name}: {_parameter(export, inst)}" for argument, inst in pairs)
    block.finish("return", block.results(block.fit(block.run(computation, arguments), root.shape), root.shape))
    visibility = "public" if computation is export.module.entry else "private"
    head = f"  func.func {visibility} {export.symbol(computation)}({taken}) -> ({', '.join(_results(export, root))}) {{"
    return "\n".join([head, *block.lines, "  }"])
