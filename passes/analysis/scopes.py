"""What an `op_name` says: the user's layer, and whether the op is of the forward or the backward pass.

JAX writes its name stack, such as `jit(step)/transpose(jvp(Llama))/while/body/checkpoint/layers/down/dot_general`.
TensorFlow writes `gradient_tape/net/down/MatMul/MatMul_1`, and PyTorch-XLA `Net[model]/Linear[down]/aten__addmm`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

Phase = Literal["forward", "backward", "remat"]

_BRACKET_OR_SEPARATOR = re.compile(r"[/;()\[\]]")
_TRANSFORMED = re.compile(r"(\w*)\((.*)\)", re.DOTALL)
_JITS = ("jit", "pjit", "pmap", "xla_pmap", "xla_computation")  # they hold a function's name, which is mostly JAX's own
_CONTROL = re.compile(
    r"while|cond|scan|branch_\d+_fun|(?:body|cond|true|false)_fun|checkpoint|remat\d?|rematted_computation|closed_call|"
    r"core_call|shard_map|pjit|custom_[jv][vj]p_call\w*|custom_lin|(?:Stateful)?PartitionedCall(?:_\d+)?"
)
_TORCH_OP = re.compile(r"(?:aten|xla|prim)(?:__|::)")
_TORCH_MODULE = re.compile(r"\w+\[(.+)\]")
_GRADIENTS = re.compile(r"gradient_tape|gradients(?:_\d+)?")
_LAYER_NUMBER = re.compile(r"(?<![0-9])[0-9]+(?![A-Za-z0-9])")
_DEEPEST = 256  # components of a name; far more than any model nests


class Scope(NamedTuple):
    names: tuple[str, ...] = ()
    phase: Phase | None = None


@lru_cache(maxsize=1 << 14)
def scope_of(op_name: str, op_type: str = "") -> Scope:
    *parts, op = _components(op_name)
    del parts[_DEEPEST:]
    if _TORCH_OP.match(op) or _TORCH_OP.match(op_type):
        return _of_torch(parts, op)
    if at := next((at for at, part in enumerate(parts, 1) if _GRADIENTS.fullmatch(part)), 0):
        # After the layers comes the forward op that this is the gradient of.
        return Scope(_layers([*parts[: at - 1], *parts[at:-1]]), "backward")
    return max(map(_of_jax, _whole_names(parts)), key=lambda scope: len(scope.names))


def numberless(name: str) -> str:
    """What repeated layers have in common: `layers_*/down` of `layers_11/down`, `blocks[*]` of `blocks[3]`."""
    return _LAYER_NUMBER.sub("*", name)


def _whole_names(parts: list[str]) -> Iterator[list[str]]:
    """When XLA inlines a call, it may put one whole name after another. Each starts as the first does."""
    is_whole = len(parts) > 1 and parts[0].startswith(("jit(", "pjit("))
    starts = [at for at in range(len(parts)) if parts[at : at + 2] == parts[:2]] if is_whole else [0]
    return (parts[start:end] for start, end in pairwise([*starts, len(parts)]))


def _of_jax(parts: list[str]) -> Scope:
    transforms, names = set[str](), list[str]()
    for part in parts:
        if part == "checkpoint":  # in the backward pass, the scopes that lead up to it are there twice
            doubled = (count for count in range(len(names) // 2, 0, -1) if names[-count:] == names[-2 * count : -count])
            del names[len(names) - next(doubled, 0) :]
        while (wrapped := _TRANSFORMED.fullmatch(part)) and wrapped[1] not in (*_JITS, ""):
            transforms.add(wrapped[1])
            part = wrapped[2]
        names += [] if wrapped else _components(part)
    phase: Phase | None = "backward" if "transpose" in transforms else "forward" if "jvp" in transforms else None
    return Scope(_layers(names), "remat" if "rematted_computation" in names else phase)


def _components(op_name: str) -> list[str]:
    """Split at each slash outside brackets. Of several names that XLA joined with `;`, the first counts."""
    parts, start, depth = [], 0, 0
    for found in _BRACKET_OR_SEPARATOR.finditer(op_name):
        depth += (found[0] in "([") - (found[0] in ")]")
        if depth <= 0 and found[0] in "/;":
            parts.append(op_name[start : found.start()])
            start = found.end()
            if found[0] == ";":
                return parts
    return [*parts, op_name[start:]]


def _layers(parts: list[str]) -> tuple[str, ...]:
    """Without control flow and einsum's formulas. flax enters a scope `layer.method` too, which is the same layer."""
    names: list[str] = []
    was_method = False
    for before, part in zip(["", *parts], parts, strict=False):
        if not part or "->" in part or _CONTROL.fullmatch(part) or (before, part) == ("while", "body"):
            continue
        owner, _, method = part.partition(".")
        is_method = method.isidentifier()
        name = owner if is_method else part
        if names[-1:] != [name] or not (is_method or was_method):
            names.append(name)
        was_method = is_method
    return tuple(names)


def _of_torch(parts: list[str], op: str) -> Scope:
    """A scope of `xp.Trace` ends in a count of its entries."""
    names = [re.sub(r"\.\d+$", "", part) for part in parts if not _TORCH_OP.match(part)]
    names = [found[1] if (found := _TORCH_MODULE.fullmatch(name)) else name for name in names]
    is_backward = "backward" in op or "backward" in names
    phase: Phase | None = "backward" if is_backward else "forward" if "forward" in names else None
    return Scope(tuple(name for name in names if name not in ("forward", "backward")), phase)
