"""Rules about computations as wholes, the header, and attributes that shapes do not settle."""

from collections.abc import Iterator

from hlotool.ir import attrs as a
from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Instruction, Module, misnumbered_parameter
from hlotool.ir.literal import FirstOnly
from hlotool.ir.op import Trait
from hlotool.ir.ops import has_own_side_effect
from hlotool.ir.shape import Shape, braced, compatible, is_unbounded
from hlotool.ir.types import ElementType
from hlotool.ir.values import Aliasing, Origin, ShapeIndex
from hlotool.passes.analysis.sharing import device_bytes
from hlotool.passes.verify.rules import Context, Rule, rule

UNBOUNDED_RULE = "unbounded-dimension"


def _unspecified_api_version(inst: Instruction[a.CustomCall], context: Context) -> Iterator[Diagnostic]:
    """No custom-call has `API_VERSION_UNSPECIFIED`, which XLA prints but does not read. Other commands take it."""
    entries = inst.spelling.tail.entries if inst.spelling and inst.spelling.tail else ()
    if any(entry.key == "api_version" and "UNSPECIFIED" in entry.text.upper() for entry in entries):
        message = "XLA prints API_VERSION_UNSPECIFIED but does not read it back; hlotool takes it for the default"
        yield Diagnostic(message, inst.span_of("api_version"), remedies=(("upgrade", True),))


# Not in RULES: it must see the module before the upgrade.
API_VERSION_RULE = Rule("api-version", _unspecified_api_version, ("custom-call",), "error", False)


@rule("parameter-number")
def parameter_numbers(context: Context) -> Iterator[Diagnostic]:
    """The parameters of a computation are numbered from 0, without gaps or repeats."""
    return filter(None, map(misnumbered_parameter, context.module.computations))


@rule("old-form")
def damaged_old_form(context: Context) -> Iterator[Diagnostic]:
    """An instruction in a form of earlier years meets the rules of that form, so that it can be upgraded."""
    for opcode, insts in context.by_opcode.items():
        if opcode == "topk" or (Trait.RETIRED in insts[0].op.traits and opcode != "host-compute"):
            for inst in insts:
                if inst not in context.faulty and (opcode != "topk" or inst.attrs.to_apply):
                    given = ", ".join(str(each.shape) for each in inst.operands)
                    yield Diagnostic(f"{opcode} cannot make {inst.shape} from {given}", inst.span)


@rule("reducer-missing", "all-reduce all-reduce-start")
def no_reducer(inst: Instruction[a.AllReduce], context: Context) -> Iterator[Diagnostic]:
    """An all-reduce has a `to_apply`. Only the earliest cross-replica-sum could do without."""
    if inst.attrs.to_apply is None:
        yield Diagnostic("the attribute to_apply is missing", inst.span)


@rule(UNBOUNDED_RULE)
def unbounded_dimension(context: Context) -> Iterator[Diagnostic]:
    """No dimension is `?`, as XLA compiles only bounded shapes. A run takes such sizes from its inputs."""
    for inst in context.instructions:
        if inst.shape.is_static or inst in context.faulty:
            continue
        if is_unbounded(inst.shape) and not any(is_unbounded(operand.shape) for operand in inst.operands):
            yield Diagnostic(f"{inst.shape} has a dimension without a bound", inst.span_of("shape"))


@rule("fusion-shared", "fusion")
def shared_fused_computation(inst: Instruction[a.Fusion], context: Context) -> Iterator[Diagnostic]:
    """Each fusion has a fused computation of its own."""
    first = next(each for each in context.callers[inst.attrs.calls] if each.opcode == "fusion")
    if first is not inst:
        note = Note(f"%{first.name} is here", first.span)
        message = f"%{inst.attrs.calls.name} already belongs to the fusion %{first.name}"
        yield Diagnostic(message, inst.span_of("calls"), notes=(note,))


@rule("fusion-dead-code", "fusion")
def unused_in_fusion(inst: Instruction[a.Fusion], context: Context) -> Iterator[Diagnostic]:
    """In a fused computation, parameters included, everything but the root is used or has a side effect."""
    fused = inst.attrs.calls
    if fused.root.users:
        yield Diagnostic(f"the root of the fused computation %{fused.name} may not have users", fused.root.span)
        return
    for each in fused.instructions:
        if not each.users and each is not fused.root and not has_own_side_effect(each):
            note = Note(f"%{fused.name} is fused here", inst.span)
            yield Diagnostic(f"%{each.name} has no users, which a fusion does not allow", each.span, notes=(note,))


@rule("call-attributes", "call")
def bad_call_attributes(inst: Instruction[a.Call], context: Context) -> Iterator[Diagnostic]:
    """A call has no aliasing. A composite one has a `composite.name`, and a version that is a whole number."""
    if inst.attrs.output_to_operand_aliasing:
        yield Diagnostic("a call cannot alias its operands", inst.span_of("output_to_operand_aliasing"))
    if not inst.attrs.is_composite:
        return
    given, span = dict(inst.common.frontend_attributes), inst.span_of("frontend_attributes")
    if not given.get("composite.name"):
        yield Diagnostic("a composite call needs the frontend attribute composite.name", span)
    elif given.get("composite.attributes") == "":
        yield Diagnostic("composite.attributes must not be empty; for none, write {}", span)
    elif not given.get("composite.version", "0").isdecimal():
        yield Diagnostic(f"composite.version must be a whole number, not {given['composite.version']}", span)


@rule("rng-seed", "custom-call")
def bad_rng_seed(inst: Instruction[a.CustomCall], context: Context) -> Iterator[Diagnostic]:
    """The custom-call `GetRngSeed` takes nothing and gives u64[]."""
    if inst.attrs.custom_call_target == "GetRngSeed" and (
        inst.operands or not compatible(inst.shape, Shape(ElementType.U64))
    ):
        yield Diagnostic("GetRngSeed takes no operands and gives u64[]", inst.span)


@rule("parameter-replication", "parameter")
def wrong_replication_count(inst: Instruction[a.Parameter], context: Context) -> Iterator[Diagnostic]:
    """`parameter_replication` has one entry for each array in the parameter."""
    flags = inst.attrs.parameter_replication
    if flags is not None and len(flags) != (count := len([*inst.shape.leaves()])):
        message = f"{inst.shape} holds {count} arrays, but there are {len(flags)} entries"
        yield Diagnostic(message, inst.span_of("parameter_replication"))


@rule("scalar-literal", "constant", "warning")
def scalar_for_array(inst: Instruction[a.Constant], context: Context) -> Iterator[Diagnostic]:
    """One value for a whole array, as in `f32[4] constant(1)`, sets only the first element. The others are 0."""
    values = inst.attrs.literal.values
    if isinstance(values, FirstOnly) and values.first and len(values) > 1:
        yield Diagnostic(f"this sets only the first of {len(values)} elements; to fill them, use broadcast", inst.span)


@rule("origin-shape")
def origin_of_other_shape(context: Context) -> Iterator[Diagnostic]:
    """An `origin` has the tuple structure of its instruction's shape."""
    for inst in context.instructions:
        origin = inst.common.origin
        if not origin or origin.synthetic_call or origin.call_hierarchy or inst in context.faulty:
            continue
        if [*_origin_leaves(origin)] != [index for index, _ in inst.shape.indexed_leaves()]:
            yield Diagnostic(f"the origin does not have the structure of {inst.shape}", inst.span_of("origin"))


def _origin_leaves(origin: Origin, prefix: ShapeIndex = ()) -> Iterator[ShapeIndex]:
    if origin.elements is None:
        yield prefix
    for index, element in enumerate(origin.elements or ()):
        yield from _origin_leaves(element, (*prefix, index))


@rule("device-counts")
def counts_not_positive(context: Context) -> Iterator[Diagnostic]:
    """`replica_count` and `num_partitions` are positive."""
    for key in ("replica_count", "num_partitions"):
        if (count := getattr(context.module.header, key)) < 1:
            yield Diagnostic(f"{key} must be positive, not {count}", context.module.span)


@rule("entry-layout")
def entry_layout_mismatch(context: Context) -> Iterator[Diagnostic]:
    """`entry_computation_layout` has the shapes of the entry computation's parameters and root."""
    module, entry = context.module, context.module.entry
    layout = module.header.entry_computation_layout
    if layout is None:
        return
    if len(layout.parameters) != len(entry.parameters):
        counts = f"{len(layout.parameters)} parameters, but %{entry.name} has {len(entry.parameters)}"
        yield Diagnostic(f"entry_computation_layout lists {counts}", module.span)
        return
    for inst, shape in zip([*entry.parameters, entry.root], [*layout.parameters, layout.result], strict=True):
        if inst not in context.faulty and not compatible(inst.shape, shape):
            message = f"%{inst.name} is {inst.shape}, but entry_computation_layout has {shape} for it"
            yield Diagnostic(message, inst.span_of("shape"))


@rule("entry-aliasing")
def bad_entry_aliasing(context: Context) -> Iterator[Diagnostic]:
    """`input_output_alias` and `buffer_donor` name arrays that exist, each once, and an alias joins two of one size.

    The size may include the padding of tiles.
    """
    module, signature = context.module, context.module.entry.signature
    aliases = module.header.input_output_alias
    inputs = [*((each.operand, each.operand_index) for each in aliases), *dict.fromkeys(module.header.buffer_donor)]
    shapes: dict[tuple[int, ShapeIndex], Shape] = {}
    for number, index in inputs:
        shape = signature.parameters[number].at(index) if 0 <= number < len(signature.parameters) else None
        if shape is None:
            yield Diagnostic(f"there is no parameter {number} with an element {braced(index)}", module.span)
            return
        if (number, index) in shapes:
            yield Diagnostic(f"element {braced(index)} of parameter {number} is given away twice", module.span)
            return
        shapes[number, index] = shape
    for alias in aliases if module.entry.root not in context.faulty else ():
        output, source = signature.result.at(alias.output_index), shapes[alias.operand, alias.operand_index]
        if output is None:
            yield Diagnostic(f"the result has no element {braced(alias.output_index)} to alias", module.span)
        elif output.byte_size != source.byte_size and not _fits_once_padded(module, alias):
            yield Diagnostic(f"the result's {output} cannot share memory with a parameter's {source}", module.span)


def _fits_once_padded(module: Module, alias: Aliasing) -> bool:
    """A TPU pairs buffers by their size with the padding of tiles, which the header's layouts may state alone."""
    for signature in (module.entry.signature, module.header.entry_computation_layout):
        if signature and alias.operand < len(signature.parameters):
            output = signature.result.at(alias.output_index)
            source = signature.parameters[alias.operand].at(alias.operand_index)
            if output and source and device_bytes(output) == device_bytes(source):
                return True
    return False
