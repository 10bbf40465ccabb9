"""Stable sorts that give the order of each row: by the digits of a key, or by merging with any comparator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.elements import Elements
from hlotool.interp.codegen.emitter import Emitter
from hlotool.interp.codegen.expressions import Affine, variable
from hlotool.interp.codegen.llvm import BITS, Function, Unit, Val, Variable, copy_bytes
from hlotool.interp.codegen.nodes import Node, storage_of
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work

_MOST_INSERTED = 48  # up to this many wanted positions, inserting beats counting digits
_GROUP = 16  # keys that are compared at once


class _SortWork(Work):
    """A unit is a row."""

    def __init__(self, node: Node) -> None:
        super().__init__("sort", node, node.operands, node.results)
        self.extent, self.length = node.operands[0].dims
        self.cycles = self.extent * self.length * 4 * (1 + math.log2(self.length) / 4)

    def is_local(self, node: Node) -> bool:
        return True

    def row_of(self, node: Node, pointer_to: Pointers, row: Val) -> Val:
        return pointer_to(storage_of(node)).at("i8", row * (node.bytes // self.extent))


class KeySortWork(_SortWork):
    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        scalar, wanted = numbers.memory_type(self.node.operands[0].type), self.node.results[0].dims[1]
        with function.loop(share.begin, share.end) as row:
            keys, *outputs = (self.row_of(each, pointer_to, row) for each in (*self.node.operands, *self.node.results))
            if wanted <= _MOST_INSERTED:
                self._insert(function, scalar, wanted, keys, *outputs[:2])
            else:
                self._select(function, scalar, wanted, keys, *outputs)

    @contextmanager
    def _promising(self, f: Function, scalar: str, wanted: int, keys: Val, kept: Val) -> Iterator[Val]:
        """A loop over the positions, but for groups in which no key is below the last of those that are kept."""
        with f.loop(0, self.length, _GROUP) as first:
            may_enter = Variable(f.const("i1", 1))
            with f.when((first >= wanted) & (first + _GROUP <= self.length)):
                bound = kept.at(scalar, wanted - 1).load(scalar)
                may_enter.set(keys.at(scalar, first).load(scalar, _GROUP).compare("ult", bound).any())
            with f.when(may_enter.get()), f.loop(first, (first + _GROUP).least(self.length)) as at:
                yield at

    def _insert(self, f: Function, scalar: str, wanted: int, keys: Val, order: Val, kept: Val) -> None:
        with self._promising(f, scalar, wanted, keys, kept) as at:
            key = keys.at(scalar, at).load(scalar)
            with f.when((at < wanted) | key.compare("ult", kept.at(scalar, wanted - 1).load(scalar))):
                hole = Variable(at.least(wanted - 1))
                with f.forever() as found:
                    before = hole.get() - 1
                    f.jump_if(before < 0, found)
                    larger = kept.at(scalar, before).load(scalar)
                    f.jump_if(larger.compare("ule", key), found)
                    kept.at(scalar, before + 1).store(larger)
                    order.at("i32", before + 1).store(order.at("i32", before).load("i32"))
                    hole.set(before)
                kept.at(scalar, hole.get()).store(key)
                order.at("i32", hole.get()).store(at.resize("i32"))

    def _select(self, f: Function, scalar: str, wanted: int, keys: Val, order: Val, *spare: Val) -> None:
        """Collect the keys that can still be among the least; whenever there are plenty, sort them and keep those."""
        room = min(max(4 * wanted, 1024), self.length)
        count, at = Variable(f.index(0)), Variable(f.index(0))
        with f.forever() as done:
            takes_all, bound = at.get().equals(0), spare[0].at(scalar, wanted - 1).load(scalar)
            with f.forever() as full:
                f.jump_if((count.get() >= room) | (at.get() >= self.length), full)
                key = keys.at(scalar, at.get()).load(scalar)
                with f.when(takes_all | key.compare("ult", bound)):
                    spare[0].at(scalar, count.get()).store(key)
                    spare[1].at("i32", count.get()).store(at.get().resize("i32"))
                    count.set(count.get() + 1)
                at.set(at.get() + 1)
            f.call(_radix_sort(f.unit, scalar), "void", [*spare, count.get()])
            f.jump_if(at.get() >= self.length, done)
            count.set(f.index(wanted))
        copy_bytes(order, spare[1], 4 * wanted)


def _radix_sort(unit: Unit, scalar: str) -> str:
    """A function that sorts keys, and positions with them, in arrays that have room for as many again."""
    name, digits = f"radix_sort.{scalar}", BITS[scalar] // 8
    if name in unit:
        return name
    f = Function(unit, ["ptr noalias", "ptr noalias", "i64"])
    keys, order, length = f.parameters
    counts = f.allocate(f"[{digits * 256} x i32]", 64)

    def counter(key: Val, digit: Val) -> Val:
        return counts.at("i32", (key.resize("i64", signed=False) >> digit * 8 & 255) + digit * 256)

    with f.loop(0, digits * 256, 16) as at:
        counts.at("i32", at).store(f.const("i32", 0, 16))
    with f.loop(0, length) as at:
        key = keys.at(scalar, at).load(scalar)
        for place in (counter(key, f.index(digit)) for digit in range(digits)):
            place.store(place.load("i32") + 1)
    start = Variable(f.index(0))  # of the half that holds the keys now
    with f.loop(0, digits) as digit:
        is_shared = counter(keys.load(scalar), digit).load("i32").resize("i64").equals(length)
        with f.when(~is_shared):
            total, old, new = Variable(f.const("i32", 0)), start.get(), length - start.get()
            with f.loop(digit * 256, digit * 256 + 256) as at:
                count = counts.at("i32", at).load("i32")
                counts.at("i32", at).store(total.get())
                total.set(total.get() + count)
            with f.loop(old, old + length) as at:
                key = keys.at(scalar, at).load(scalar)
                place = counter(key, digit)
                target = place.load("i32")
                place.store(target + 1)
                keys.at(scalar, new).at(scalar, target).store(key)
                order.at("i32", new).at("i32", target).store(order.at("i32", at).load("i32"))
            start.set(new)
    with f.when(start.get().differs(0)):
        copy_bytes(keys, keys.at(scalar, length), length * digits)
        copy_bytes(order, order.at("i32", length), length * 4)
    return f.finish(name, "noinline")


class MergeSortWork(_SortWork):
    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        f, length = function, self.length
        comparator, position = Elements().function(self.node.comparator), variable(self.extent * length + 1)
        rounds = (length - 1).bit_length()

        def precedes(first: Val, second: Val, row: Val) -> Val:
            readers = [Emitter(f, pointer_to, {position: row * length + at.resize("i64")}) for at in (first, second)]
            arguments = [
                reader.load(storage_of(operand), operand.type, Affine.of(position))
                for operand in self.node.operands
                for reader in readers
            ]
            return readers[0].apply(comparator, arguments)[0][0]

        with f.loop(share.begin, share.end) as row:
            # Each round moves the order to the other array, and the last must leave it in the result.
            arrays = [self.row_of(each, pointer_to, row) for each in self.node.results][:: -1 if rounds % 2 else 1]
            with f.loop(0, length) as at:
                arrays[0].at("i32", at).store(at.resize("i32"))
            with f.loop(0, rounds) as round:
                run, is_even = round.like(1) << round, (round & 1).equals(0)
                old, new = is_even.select(*arrays), is_even.select(*arrays[::-1])
                with f.loop(0, length, run * 2) as start:
                    middle, stop = (start + run).least(length), (start + run * 2).least(length)
                    left, right = Variable(start), Variable(middle)
                    with f.loop(start, stop) as at:
                        first, second = (
                            old.at("i32", each.get().least(stop - 1)).load("i32") for each in (left, right)
                        )
                        takes_second = (left.get() >= middle) | (right.get() < stop) & precedes(second, first, row)
                        new.at("i32", at).store(takes_second.select(second, first))
                        right.set(right.get() + takes_second.resize("i64", signed=False))
                        left.set(left.get() + (~takes_second).resize("i64", signed=False))
