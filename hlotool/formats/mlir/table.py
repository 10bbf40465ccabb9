"""Where MLIR's names differ from those of the opcode table. Everything else follows from that table.

An opcode is the op of the same name with `_` for `-`. An attribute keeps its name, and takes the codec of its
`Syntax`. The computations that an op calls are its regions, in their declared order.

An integer, a list of integers, a float, a flag, a string or a choice that has the same name in MLIR needs nothing. Any
other attribute takes one line in `_FIELDS`: a codec, or the reason why there is none. Until it has that line, writing
refuses it, and a test fails.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache

from hlotool.formats.mlir import codecs as c
from hlotool.ir.attrs import API_VERSIONS
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.op import Op, Trait
from hlotool.ir.ops import OPS
from hlotool.ir.values import PadDim, SliceDim


def words(text: str) -> list[str]:
    return text.split()


DIALECTS = ("stablehlo", "mhlo")
_RENAMED = {
    "broadcast": "broadcast_in_dim",
    "dot": "dot_general",
    "opt-barrier": "optimization_barrier",
    "rng-get-and-update-state": "xla.rng_get_and_update_state",
}
# StableHLO leaves these to CHLO, which every consumer of StableHLO reads too.
_IN_CHLO = frozenset(words("acos acosh asin asinh atan atanh cosh sinh erf mulhi ragged-dot scan topk"))
_ONLY_IN_MHLO = frozenset(["copy", "fusion", "add-dependency", "stochastic-convert", "rng-get-and-update-state"])
_IN_NEITHER = frozenset(
    words("parameter conditional call bitcast domain dot-general scaled-dot shuffle ragged-all-to-all")
)


def op_name(op: Op, dialect: str) -> str | None:
    """The op that stands for an opcode by itself, if the dialect has one."""
    if op.name in _IN_NEITHER or (dialect != "mhlo" and op.name in _ONLY_IN_MHLO):
        return None
    if (Trait.RETIRED | Trait.UNKNOWN) & op.traits or (Trait.ASYNC in op.traits and op.name not in ("send", "recv")):
        return None
    name = _RENAMED.get(op.name) or op.name.replace("-", "_")
    if op.name == "atan" or (op.name in _IN_CHLO and dialect != "mhlo"):
        return f"chlo.{'top_k' if name == 'topk' else name}"
    return f"{dialect}.{name}"


OPS_BY_NAME = {name.partition(".")[2]: op for op in OPS.values() for each in DIALECTS if (name := op_name(op, each))}


class Fate(Enum):
    """Of an attribute that no codec carries."""

    APART = "the op's own rule translates it"
    DROPPED = "MLIR has no place for it, and it changes no value"
    REFUSED = "MLIR has no place for it, and the op means something else without it"


def _same(listed: str) -> dict[str, str | None]:
    return {word: word for word in listed.split()}


# By "opcode.field", or else by the field's name alone.
_FIELDS: dict[str, c.Codec | Fate] = {
    "broadcast.dimensions": c.integers("broadcast_dimensions"),
    "transpose.dimensions": c.integers("permutation"),
    "all-gather.dimensions": c.axis("all_gather_dim"),
    "reduce-scatter.dimensions": c.axis("scatter_dimension"),
    **{
        f"{opcode}.dimensions": c.axis("dimension")
        for opcode in ("concatenate", "get-dimension-size", "set-dimension-size", "sort", "scan")
    },
    "slice": c.records(SliceDim, "start_indices", "limit_indices", "strides"),
    "padding": c.records(PadDim, "edge_padding_low", "edge_padding_high", "interior_padding"),
    "dynamic_slice_sizes": c.integers("slice_sizes"),
    "index": c.integer("index", 32),
    "exponent_bits": c.integer("exponent_bits", 32),
    "mantissa_bits": c.integer("mantissa_bits", 32),
    "cross_program_prefetch_index": Fate.DROPPED,
    "compare.direction": c.enum("comparison_direction", "comparison_direction", _same("EQ NE GE GT LE LT")),
    "compare.type": c.enum(
        "compare_type", "comparison_type", {"NOTYPE": None, **_same("FLOAT TOTALORDER SIGNED UNSIGNED")}
    ),
    "transpose_a": c.enum("transpose_a", "transpose", _same("NO_TRANSPOSE TRANSPOSE ADJOINT")),
    **{f"triangular-solve.{name}": c.flag(name, always=True) for name in ("left_side", "lower", "unit_diagonal")},
    "distribution": c.enum("rng_distribution", "rng_distribution", {"UNIFORM": "rng_uniform", "NORMAL": "rng_normal"}),
    "rng-bit-generator.algorithm": c.enum(
        "rng_algorithm", "rng_algorithm", {word: f"rng_{word.lower()}" for word in ("DEFAULT", "THREE_FRY", "PHILOX")}
    ),
    "fusion.kind": c.enum("fusion_kind", "fusion_kind", _same("kLoop kInput kOutput kCustom")),
    # Dimension numbers
    **{
        f"{side}_{ours}_dims": c.members(f"{side}_{theirs}_dimensions")
        for side in ("lhs", "rhs")
        for ours, theirs in (("batch", "batching"), ("contracting",) * 2, ("ragged",) * 2, ("group",) * 2)
    },
    **{
        name: c.members(name)
        for name in words(
            "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims "
            "update_window_dims inserted_window_dims scatter_dims_to_operand_dims input_batching_dims "
            "scatter_indices_batching_dims"
        )
    },
    "index_vector_dim": c.member("index_vector_dim"),
    "convolution.dim_labels": c.CONV_DIMS,
    "convolution.window": c.window(None, "window_strides", "lhs_dilation", "rhs_dilation", "window_reversal"),
    "reduce-window.window": c.window("window_dimensions", "window_strides", "base_dilations", "window_dilations", None),
    "select-and-scatter.window": c.window("window_dimensions", "window_strides", None, None, None),
    "operand_precision": c.PRECISIONS,
    "dot.algorithm": c.ALGORITHM,
    "result_accuracy": c.ACCURACY,
    **{f"{opcode}.result_accuracy": Fate.DROPPED for opcode in _IN_CHLO},
    # Collectives
    "channel_id": c.CHANNEL,
    "replica_groups": c.GROUPS,
    "use_global_device_ids": c.unit("use_global_device_ids"),
    "has_dynamic_root": c.unit("has_dynamic_root"),
    "source_target_pairs": c.PAIRS,
    # Custom-calls
    "custom_call_target": c.string("call_target_name"),
    "custom_call_has_side_effect": c.flag("has_side_effect"),
    "api_version": c.numbered("api_version", API_VERSIONS.words.split()),
    "output_to_operand_aliasing": c.ALIASES,
    **dict.fromkeys(
        words(
            "num_carries all-to-all.dimensions outfeed_shape operand_layout_constraints called_computations "
            "custom-call.to_apply custom-call.literal topk.is_stable"
        ),
        Fate.APART,
    ),
    **dict.fromkeys(
        words(
            "constrain_layout mode inferred_dimension algorithm convolution_kind schedule "
            "custom-call.operand_precision custom-call.result_accuracy"
        ),
        Fate.DROPPED,
    ),
    **dict.fromkeys(
        words(
            "collective-permute.slice_sizes padding_type custom-call.feature_group_count custom-call.batch_group_count"
        ),
        Fate.REFUSED,
    ),
}
_BY_SYNTAX: dict[Syntax, Callable[[str], c.Codec]] = {
    Syntax.INT: c.integer,
    Syntax.INT_LIST: c.integers,
    Syntax.FLOAT: c.real,
    Syntax.BOOL: c.flag,
    Syntax.STRING: c.string,
}


@cache
def translation(op: Op) -> tuple[tuple[Field, c.Codec | Fate], ...]:
    """What becomes of each attribute, other than the computations that are regions."""

    def of(field: Field) -> c.Codec | Fate:
        if listed := _FIELDS.get(f"{op.name}.{field.name}") or _FIELDS.get(field.name):
            return listed
        if field.retired or field.syntax not in (*_BY_SYNTAX, Syntax.CHOICE):
            return Fate.REFUSED
        if field.syntax is Syntax.CHOICE:
            return c.enum(field.name, field.name, _same(" ".join(field.choices)))
        return _BY_SYNTAX[field.syntax](field.name)

    return tuple((field, of(field)) for field in op.fields if not field.calls and not field.inside)


def region_fields(op: Op) -> tuple[Field, ...]:
    return () if op.name == "custom-call" else tuple(field for field in op.call_fields if not field.retired)


_DOT_MEMBERS = [f"{side}_{kind}_dimensions" for kind in ("batching", "contracting") for side in ("lhs", "rhs")]
# The attribute that holds an op's dimension numbers, its mnemonic, and its members in MLIR's order.
STRUCTURES = {
    "dot": ("dot_dimension_numbers", "dot", _DOT_MEMBERS),
    "ragged-dot": (
        "ragged_dot_dimension_numbers",
        "ragged_dot",
        [*_DOT_MEMBERS, "lhs_ragged_dimensions", "rhs_group_dimensions"],
    ),
    "gather": (
        "dimension_numbers",
        "gather",
        words(
            "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map "
            "index_vector_dim"
        ),
    ),
    "scatter": (
        "scatter_dimension_numbers",
        "scatter",
        words(
            "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims "
            "scatter_dims_to_operand_dims index_vector_dim"
        ),
    ),
}

# The pretty forms: the attribute behind each `keyword =`, and those that are written bare, in order.
KEYWORDS = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "transpose": {"dims": "permutation"},
    "reverse": {"dims": "dimensions"},
    "concatenate": {"dim": "dimension"},
    "get_dimension_size": {"dim": "dimension"},
    "set_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "dot": {"precision": "precision_config"},
    "dot_general": {"precision": "precision_config"},
    "einsum": {"config": "einsum_config"},
    "unary_einsum": {"config": "einsum_config"},
    "rng": {"distribution": "rng_distribution"},
    "rng_bit_generator": {"algorithm": "rng_algorithm"},
}
POSITIONAL = {
    "compare": ("comparison_direction", "compare_type"),
    "get_tuple_element": ("index",),
    "call": ("callee",),
    "custom_call": ("call_target_name",),
    "composite": ("name",),
    "sharding_constraint": ("sharding",),
    "reshard": ("sharding",),
}
