"""What the table knows about one opcode."""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from hlotool.ir.fields import Attrs, Field, fields_of
from hlotool.ir.shape import Shape

# From the operands' shapes, the attributes and the declared result (None if it was left out) to the result.
Infer = Callable[[Sequence[Shape], Any, Shape | None], Shape]

_NAME = attrgetter("name")


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()
    COMMUTATIVE = auto()
    COSTLY = auto()  # not worth computing twice
    SIDE_EFFECT = auto()  # always; see `has_side_effect` for those that depend on attributes
    COLLECTIVE = auto()
    CONTROL_FLOW = auto()  # runs its computations on whole arrays
    ASYNC = auto()  # a start, update or done, of the generic kind or a dedicated one
    EXACT_TYPE = auto()  # the result's float precision may not differ from the inferred one
    RETIRED = auto()  # today's XLA does not read it; `upgrade` rewrites it
    UNKNOWN = auto()  # not in the table
    TRANSFER = auto()  # a send or a recv, or the done of one
    START = auto()  # of an asynchronous pair; a send and a recv are starts too
    DONE = auto()
    REDUCES_DEVICES = auto()  # a collective that combines its members' values with a reducer
    SAME_IN_GROUP = auto()  # a collective that gives every member of a group the same result
    DEVICE_ID = auto()  # differs between devices, and has no operands
    RESIZES = auto()  # sets a size at run time, whether or not its shape says so
    PRODUCT = auto()  # of matrices, as tensor cores compute them
    APPROXIMATE = auto()  # on floats it is not correctly rounded, so that engines differ in its last bits
    MOVES = auto()  # each element of its result is an element of an operand
    REARRANGES = auto()  # and it has each element of its operand exactly once
    # The ways in which an op passes a value on.
    IDENTITY = auto()  # the result is the first operand
    TUPLING = auto()  # makes a tuple, or takes one apart
    VIEW = auto()  # picks or rearranges the elements of its first operand, as strides can
    ALIAS = auto()  # names memory that an operand owns, also in XLA's buffer assignment
    RELAY = auto()  # hands on the state of an async call or copy, or a value in that state
    RUNS_CALLEE = auto()  # its result is made of what its computations give
    CARRIES_ASYNC = auto()  # may stand between a start and its done, as in a pipelined loop
    NO_TRAFFIC = auto()  # only orders, marks or measures, and touches no array's bytes


class StartState(NamedTuple):
    """Where a start keeps its operands and its result, in the tuple that it hands to its done. The rest is context."""

    operands_at: int
    result_at: int


class Op:
    """`arity` is a count of operands, or the least and the most, with None for no upper bound.

    With `passes_on`, the result is the part at that path of the first operand. `plain` is the opcode that a start or
    a done is a half of, and else the op's own name. See `hlotool.ir.tree` for following values by these.
    """

    def __init__(
        self,
        name: str,
        arity: int | tuple[int, int | None],
        infer: Infer,
        attrs: type[Attrs] = Attrs,
        traits: Trait = Trait.NONE,
        *,
        passes_on: tuple[int, ...] | None = None,
        state: StartState | None = None,
        plain: str = "",
    ) -> None:
        self.name, self.plain = name, plain or name
        self.passes_on, self.state = passes_on, state
        self.min_operands, self.max_operands = (arity, arity) if isinstance(arity, int) else arity
        self.infer = infer
        self.attrs = attrs
        self.traits = traits
        self.resizes = Trait.RESIZES in traits  # asked of every instruction, and a flag is slow to test

    def accepts(self, operand_count: int) -> bool:
        return self.min_operands <= operand_count and (self.max_operands is None or operand_count <= self.max_operands)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return fields_of(self.attrs)

    @cached_property
    def call_fields(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.calls)

    def callees(self, attrs: Any) -> tuple[Any, ...]:
        """The computations that attributes of this opcode name. `Instruction.called` is the typed way to ask."""
        found: tuple[Any, ...] = ()
        for field in self.call_fields:
            if value := getattr(attrs, field.name):
                found += value if isinstance(value, tuple) else (value,)
        return found

    def callee_names(self, attrs: Any) -> tuple[str, ...]:
        return tuple(map(_NAME, self.callees(attrs))) if self.call_fields else ()

    def __repr__(self) -> str:
        return f"Op({self.name})"
