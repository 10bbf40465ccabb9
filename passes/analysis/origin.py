"""`hlotool.origin`: where an instruction comes from, in the terms of the program's author."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, proxy

from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.values import PythonFrame
from hlotool.passes.analysis.calls import Callers, callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.analysis.names import argument_name, op_name
from hlotool.passes.analysis.scopes import Phase, Scope, scope_of

_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_PYTHON_ITSELF = re.compile(r"[/\\]lib[/\\]python\d[\d.]*[/\\](?!(?:site|dist)-packages)|^<frozen ")
# A program may be installed too, and a framework checked out, so these are known by their names.
_FRAMEWORKS = (
    "absl|chex|diffrax|einops|equinox|flax|haiku|ipykernel|IPython|jax|jaxlib|jaxtyping|keras|lineax|numpyro|optax|"
    "optimistix|orbax|_?pytest|pluggy|tensorflow|tf_keras|torch|torch_xla|torchax"
)
_FRAMEWORK = re.compile(
    rf"(?:(?:site|dist)-packages|third_party[/\\]py)[/\\](?:{_FRAMEWORKS})[/\\]|"
    rf"(?:^|[/\\])(?:(?:{_FRAMEWORKS})[/\\]_src|jax[/\\]experimental|flax[/\\](?:core|linen|nnx)|torch[/\\]nn)[/\\]"
)
_ARITHMETIC = opcodes_with(Trait.ELEMENTWISE | Trait.PRODUCT)
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]*")


class Origin(NamedTuple):
    """Any part may be missing, if the dump does not tell."""

    user_line: str | None  # "model.py:43": the innermost line that is in no library
    scope: tuple[str, ...]  # the layers around it, outermost first
    phase: Phase | None
    stack: tuple[PythonFrame, ...]  # innermost first, libraries included
    argument: str | None = None  # the user's name for an argument of the program that this is, unchanged

    def to_json(self) -> dict[str, Any]:
        return {"user_line": self.user_line, "scope": list(self.scope), "phase": self.phase}

    def __str__(self) -> str:
        """Such as "model.py:43, layers/down, backward"."""
        line = self.user_line and short_line(self.user_line)
        return self.argument or ", ".join(filter(None, (line, "/".join(self.scope), self.phase)))


def origin(module: Module, inst: Inst) -> Origin:
    """Where an instruction comes from.

    One without metadata has the origin of what is fused into it, or else of its nearest operand, or else its user.
    """
    return origins_of(module).of(inst)


def source_line(module: Module, inst: Inst, callers: Sequence[Inst] = ()) -> tuple[str, int] | None:
    """The file and line to cite for an instruction: the user's, or for want of that the innermost.

    `callers` are the instructions through which a run came to it, innermost first, where that is known.
    """
    stack = origins_of(module).stack(inst, callers)
    frame = user_frame(stack) or user_frame(module.cut_at) or next(iter(stack), None)
    return (frame.file, frame.line) if frame else None


def user_frame(stack: Iterable[PythonFrame]) -> PythonFrame | None:
    """The innermost frame that is not installed or, in a program that is, the innermost outside the frameworks."""
    best = min(stack, key=lambda frame: _distance_from_user(frame.file), default=None)
    return best if best and _distance_from_user(best.file) < 2 else None


def user_frames(stack: Sequence[PythonFrame]) -> list[PythonFrame]:
    """`user_frame`, and those of its callers that are as much the user's."""
    best = user_frame(stack)
    return [each for each in stack if best and _distance_from_user(each.file) == _distance_from_user(best.file)]


def short_line(line: str) -> str:
    """Without its folders."""
    return re.split(r"[/\\]", line)[-1]


@lru_cache(maxsize=4096)
def _distance_from_user(file: str) -> int:
    if _FRAMEWORK.search(file) or _PYTHON_ITSELF.search(file):
        return 2
    return 1 if _INSTALLED.search(file) else 0


_KNOWN: "WeakKeyDictionary[Module, Origins]" = WeakKeyDictionary()


def origins_of(module: Module) -> "Origins":
    """Kept for as long as the module is, so that asking of every instruction takes linear time."""
    if module not in _KNOWN:
        _KNOWN[module] = Origins(proxy(module))  # a strong reference would keep its own key alive
    return _KNOWN[module]


class Origins:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._origins: dict[Inst, Origin] = {}
        self._lenders: dict[Inst, Inst | None] = {}
        self._stacks: dict[int, tuple[PythonFrame, ...]] = {}  # by frame id
        self._outer_stacks: dict[Computation, tuple[PythonFrame, ...]] = {}

    def of(self, inst: Inst) -> Origin:
        if inst not in self._origins:
            self._origins[inst] = self._find(inst)
        return self._origins[inst]

    def _find(self, inst: Inst) -> Origin:
        stack, (names, phase) = self.stack(inst), self._scope(inst)
        frame = user_frame(stack) or user_frame(self._module.cut_at)
        if _is_constraint(self._lender(inst)):
            frame = next((each for each in user_frames(stack) if (each.file, each.function) in self._computing), frame)
        names = names[1:] if names[:1] == self._model else names
        phase = phase or ("forward" if names and names in self._differentiated else None)
        return Origin(frame and f"{frame.file}:{frame.line}", names, phase, stack, self._argument(inst))

    def stack(self, inst: Inst, callers: Sequence[Inst] = ()) -> tuple[PythonFrame, ...]:
        """JAX traces a jitted function of its own once, so the stack inside may end before the user's code begins."""
        lender = self._lender(inst)
        stack = self._own_stack(lender) if lender else ()
        if user_frame(stack):
            return stack
        if callers:
            return stack + tuple(frame for caller in callers for frame in self._own_stack(caller))
        return stack + self._outer_stack(inst.parent)

    def _own_stack(self, inst: Inst) -> tuple[PythonFrame, ...]:
        metadata = inst.common.metadata
        if not metadata or not metadata.stack_frame_id:
            return self._module.python_stack(inst)
        if metadata.stack_frame_id not in self._stacks:
            self._stacks[metadata.stack_frame_id] = self._module.python_stack(inst)
        return self._stacks[metadata.stack_frame_id]

    def _outer_stack(self, computation: Computation) -> tuple[PythonFrame, ...]:
        if computation not in self._outer_stacks:
            stacks = map(self._own_stack, self._calls_around(computation))
            self._outer_stacks[computation] = next(filter(user_frame, stacks), ())
        return self._outer_stacks[computation]

    def _calls_around(self, computation: Computation) -> Iterator[Inst]:
        """Innermost first, for as long as there is only one: of several callers, none is the right one."""
        seen = {computation}
        while len(callers := self._callers.get(computation, [])) == 1:
            yield callers[0]
            if (computation := callers[0].parent) in seen:  # a module that is not verified may call itself
                return
            seen.add(computation)

    def _scope(self, inst: Inst) -> Scope:
        """Inside a called function, JAX's names start anew, and go on from those of the call."""
        lender = self._lender(inst)
        names, phase = _own_scope(lender or inst)
        is_whole = bool(lender) and op_name(lender).startswith(("jit(", "pjit("))
        for caller in () if is_whole else self._calls_around(inst.parent):
            outer = _own_scope(caller)
            is_named_in_full = bool(outer.names) and names[: len(outer.names)] == outer.names
            if caller.opcode == "call" or not names:
                names = names if is_named_in_full else (*outer.names, *names)
            phase = phase or outer.phase
        return Scope(names, phase)

    def _argument(self, inst: Inst) -> str | None:
        if inst.opcode != "parameter" and not inst.op.traits & (Trait.TUPLING | Trait.IDENTITY):
            return None
        found = Dataflow(self._callers).definitions(Part(inst)) or []
        is_argument = (
            len(found) == 1 and found[0].inst.opcode == "parameter" and found[0].inst.parent is self._module.entry
        )
        return argument_name(found[0].inst) if is_argument else None

    @cached_property
    def _callers(self) -> Callers:
        return callers_of(self._module)

    @cached_property
    def _computing(self) -> set[tuple[str, str]]:
        """The user's functions that compute something. One that only states a sharding is a helper, and no place."""
        working = (inst for inst in self._module.instructions() if inst.opcode in _ARITHMETIC)
        stacks = {self._own_stack(inst) for inst in working if not _is_constraint(inst)}
        return {(frame.file, frame.function) for stack in stacks for frame in user_frames(stack)}

    @cached_property
    def _scopes(self) -> set[Scope]:
        return set(map(_own_scope, self._module.instructions()))

    @cached_property
    def _model(self) -> tuple[str, ...] | None:
        """flax calls the outermost module by its class. If there is only one, that says nothing of any part."""
        roots = {scope.names[:1] for scope in self._scopes if scope.names and _CLASS_NAME.fullmatch(scope.names[0])}
        has_layers = any(len(scope.names) > 1 and scope.names[:1] in roots for scope in self._scopes)
        return roots.pop() if len(roots) == 1 and has_layers else None

    @cached_property
    def _differentiated(self) -> set[tuple[str, ...]]:
        """The layers of TensorFlow's that have a gradient. It marks only the backward pass."""
        if any(scope.phase == "forward" for scope in self._scopes):
            return set()
        return {scope.names for scope in self._scopes if scope.phase == "backward"}

    def _lender(self, inst: Inst) -> Inst | None:
        """The instruction whose metadata counts for this one."""
        if _tells_origin(inst):
            return inst
        if inst not in self._lenders:
            self._lend(inst.parent)
        return self._lenders.get(inst)

    def _lend(self, computation: Computation) -> None:
        nearest: dict[Inst, tuple[int, Inst]] = {}  # steps, and the instruction that lends

        def borrow(inst: Inst, neighbours: Iterable[Inst]) -> None:
            offers = [nearest[each] for each in neighbours if each in nearest]
            if offers:
                steps, lender = min(offers, key=lambda offer: offer[0])
                nearest[inst] = steps + 1, lender

        instructions = computation.instructions
        for inst in instructions:
            if inst.opcode == "parameter" and computation is self._module.entry:
                continue  # where an argument was made says nothing of its uses
            if lender := inst if _tells_origin(inst) else _fused_lender(inst):
                nearest[inst] = 0, lender
            else:
                borrow(inst, inst.operands)
        for inst in reversed(instructions):
            is_argument = inst.opcode == "parameter" and computation is self._module.entry
            if inst not in nearest and not is_argument:
                borrow(inst, inst.users)
        self._lenders.update({inst: nearest[inst][1] if inst in nearest else None for inst in instructions})


def _is_constraint(inst: Inst | None) -> bool:
    return "sharding_constraint" in op_name(inst)


def _own_scope(inst: Inst) -> Scope:
    metadata = inst.common.metadata
    return scope_of(metadata.op_name, metadata.op_type) if metadata and inst.opcode != "parameter" else Scope()


def _tells_origin(inst: Inst) -> bool:
    """An `op_name` without a slash is only the name of an argument, or of an instruction that XLA once had."""
    metadata = inst.common.metadata
    return metadata is not None and bool(metadata.source_file or metadata.stack_frame_id or "/" in metadata.op_name)


def _fused_lender(inst: Inst) -> Inst | None:
    """What a fusion or an async call is there for: its last costly instruction, or else its last."""
    if inst.opcode not in ("fusion", "async-start"):
        return None
    inside = [each for each in reversed(inst.attrs.calls.instructions) if _tells_origin(each)]
    heroes = (each for each in inside if Trait.COSTLY in each.op.traits and Trait.ELEMENTWISE not in each.op.traits)
    return next(heroes, inside[0] if inside else None)
