"""Seeded dump folders with one known fault that `lint` must find, or without it.

Each maker writes the two stages that XLA would dump, with random sizes, axis names and lines, and returns what a
finding must mention.
"""

import random
from pathlib import Path

ADD = "add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def at(line, name="op"):
    return f'metadata={{op_name="jit(step)/{name}" source_file="model.py" source_line={line}}}'


def named(name):
    return f'metadata={{op_name="{name}"}}'


class Job:
    """A mesh of two axes, whose first has `count` devices, and arrays of `size` by `size`."""

    def __init__(self, folder: Path, seed: int):
        self.rng = rng = random.Random(seed)
        self.folder = folder
        self.axis, self.other = rng.sample(["fsdp", "data", "tp", "expert"], 2)
        self.count, self.size, self.line = rng.choice([2, 4, 8]), 1024 * rng.randint(4, 8), rng.randint(10, 90)
        self.trips = rng.randint(8, 500)
        self.whole, self.part = f"f32[{self.size},{self.size}]", f"f32[{self.size // self.count},{self.size}]"
        self.mesh = f"mesh['{self.axis}'={self.count},'{self.other}'=2]"
        groups = f"[2,{self.count}]<=[{self.count},2]T(1,0)"
        self.over_axis = f"channel_id=1, use_global_device_ids=true, replica_groups={groups}"
        folder.mkdir(parents=True, exist_ok=True)

    def sharding(self, *dims):
        listed = ", ".join(f"{{'{axis}'}}" if axis else "{}" for axis in dims)
        return f"sharding={{{self.mesh}, [{listed}]}}"

    def write(self, before, after, header="", callees="", number=1, is_sharded=True):
        common = f"HloModule jit_step{f', num_partitions={2 * self.count}' * is_sharded}"
        stem = self.folder / f"module_{number:04}.jit_step"
        if before:
            Path(f"{stem}.before_optimizations.txt").write_text(f"{common}\nENTRY main {{\n{before}\n}}\n")
        text = f"{common}, is_scheduled=true{header}\n{callees}ENTRY main {{\n{after}\n}}\n"
        Path(f"{stem}.gpu_after_optimizations.txt").write_text(text)

    def loop(self, state, body):
        """The computations of a counted loop over `x` and `w`. The body defines `y`, the next `x`."""
        state = f"(s32[], {state})"
        start = f"s = {state} parameter(0)\n i = s32[] get-tuple-element(s), index=0"
        x, w = state.strip("()").split(", ")[1:]
        callees = f"""{ADD}body {{\n {start}
 x = {x} get-tuple-element(s), index=1
 w = {w} get-tuple-element(s), index=2
 one = s32[] constant(1)
 j = s32[] add(i, one)
 {body}
 ROOT t = {state} tuple(j, y, w)\n}}
test {{\n {start}\n n = s32[] constant({self.trips})\n ROOT more = pred[] compare(i, n), direction=LT\n}}\n"""
        entry = f""" x = {x} parameter(0), {named("x")}\n w = {w} parameter(1), {named("params.kernel")}
 zero = s32[] constant(0)
 s = {state} tuple(zero, x, w)
 loop = {state} while(s), condition=test, body=body, {at(5, "while")}
 ROOT y = {x} get-tuple-element(loop), index=1"""
        return entry, callees


def full_rematerialization(job, is_sick):
    before = f""" x = {job.whole} parameter(0), {job.sharding(job.axis, None)}, {named("params.kernel")}
 ROOT y = {job.whole} sine(x), {at(job.line)}"""
    offset = "u32[] partition-id()" if is_sick else "u32[] constant(3)"
    after = f""" x = {job.part} parameter(0), {named("params.kernel")}
 y = {job.part} sine(x), {at(job.line)}
 all = {job.whole} all-gather(y), dimensions={{0}}, {job.over_axis}, {at(job.line)}
 zero = u32[] constant(0)
 id = {offset}
 ROOT cut = f32[{job.size},64] dynamic-slice(all, zero, id), dynamic_slice_sizes={{{job.size},64}}"""
    job.write(before, after)
    return [f"model.py:{job.line}", f"over {job.axis} "]


def large_replicated(job, is_sick):
    spec, local = (None, job.whole) if is_sick else (job.axis, job.part)
    body = " t = {0} parameter(0), {1}\n ROOT y = f32[1,8] slice(t), slice={{[0:1], [0:8]}}"
    name = named("state.table")
    job.write(body.format(job.whole, f"{job.sharding(spec, None)}, {name}"), body.format(local, name))
    return ["state.table", job.axis]


def collective_in_loop(job, is_sick):
    """The healthy loop gathers an array that changes."""
    gathered = "w" if is_sick else "x"
    body = f"""all = {job.whole} all-gather({gathered}), dimensions={{0}}, {job.over_axis}, {at(job.line)}
 y = {job.part} dot(x, all), {DOT}, {at(job.line)}"""
    after, callees = job.loop(f"{job.part}, {job.part}", body)
    cut = job.sharding(job.axis, None)
    before = f" x = {job.whole} parameter(0), {cut}\n ROOT w = {job.whole} parameter(1), {cut}"
    job.write(before, after, callees=callees)
    return [f"model.py:{job.line}", "params.kernel", f"{job.axis} ({job.count})", f"{job.trips} trips"]


def gathered_cache(job, is_sick):
    """The healthy loop reads all that it gathers."""
    rows = 1 if is_sick else job.size
    body = f"""all = {job.whole} all-gather(x), dimensions={{0}}, {job.over_axis}, {at(job.line)}
 row = f32[{rows},{job.size}] dynamic-slice(all, i, i), dynamic_slice_sizes={{{rows},{job.size}}}
 first = f32[1,{job.size}] slice(row), slice={{[0:1], [0:{job.size}]}}
 y = {job.part} dynamic-update-slice(x, first, i, i)"""
    after, callees = job.loop(f"{job.part}, {job.part}", body)
    job.write(None, after, _ALIAS, callees)
    return [f"model.py:{job.line}", "only a slice"]


def recomputed_state(job, is_sick):
    after = f" h = {job.whole} parameter(0), {named('carry')}\n ROOT y = {job.whole} tanh(h)"
    job.write(None, after, "" if is_sick else _ALIAS, is_sharded=False)
    return ["add carry to"]


def accumulated_sum(job, is_sick):
    """The healthy loop reads its total."""
    body = f"""g = {job.whole} multiply(w, {"w" if is_sick else "x"})
 f = f32[] convert(i)
 b = {job.whole} broadcast(f), dimensions={{}}
 h = {job.whole} add(g, b)
 sum = {job.whole} all-reduce(h), to_apply=add, {job.over_axis}, {at(job.line)}
 y = {job.whole} add(x, sum)"""
    after, callees = job.loop(f"{job.whole}, {job.whole}", body)
    job.write(None, after, callees=callees)
    return [f"model.py:{job.line}", "only added up"]


def copy_in_loop(job, is_sick):
    body = f"c = {job.whole} {'copy' if is_sick else 'negate'}(x)\n y = {job.whole} add(c, w), {at(job.line)}"
    after, callees = job.loop(f"{job.whole}, {job.whole}", body)
    job.write(None, after, callees=callees, is_sharded=False)
    return [f"model.py:{job.line}", "starts as x", f"{job.trips} trips"]


def _update(job, result_type="f32"):
    return f""" w = {job.whole} parameter(0), {named("state.w")}
 g = {job.whole} parameter(1), {named("gradient")}
 new = {job.whole} subtract(w, g), {at(job.line)}
 ROOT y = {job.whole.replace("f32", result_type)} convert(new)"""


_ALIAS = ", input_output_alias={ {}: (0, {}, may-alias) }"


def unused_donation(job, is_sick):
    header = ", buffer_donor={ (0, {}) }" if is_sick else _ALIAS
    job.write(None, _update(job, "bf16" if is_sick else "f32"), header, is_sharded=False)
    return ["state.w", "is bf16"]


def dropped_donation(job, is_sick):
    """JAX records nothing of a leaf that fits no result, but its sibling tells that the argument was donated."""
    result = job.whole.replace("f32", "bf16" if is_sick else "f32")
    after = f""" step = s32[] parameter(0), {named("state.step")}\n w = {job.whole} parameter(1), {named("state.w")}
 n = s32[] negate(step)\n y = {result} convert(w)\n ROOT t = (s32[], {result}) tuple(n, y)"""
    aliases = "{0}: (0, {}, may-alias)" + ", {1}: (1, {}, may-alias)" * (not is_sick)
    job.write(None, after, f", input_output_alias={{ {aliases} }}", is_sharded=False)
    return ["state.w", "is bf16"]


def missing_donation(job, is_sick):
    job.write(None, _update(job), "" if is_sick else _ALIAS, is_sharded=False)
    return ["state.w", "donate_argnames"]


def large_constant(job, is_sick):
    table = "constant({...})" if is_sick else "parameter(1)"
    after = f""" x = f32[8,{job.size}] parameter(0)\n t = {job.whole} {table}
 ROOT y = f32[8,{job.size}] dot(x, t), {DOT}, {at(job.line)}"""
    job.write(None, after, is_sharded=False)
    return [f"model.py:{job.line}", job.whole]


def wide_product(job, is_sick):
    """The healthy product asks for its precision."""
    narrow, precision = job.whole.replace("f32", "bf16"), "" if is_sick else "operand_precision={highest,highest}, "
    after = f""" x = {narrow} parameter(0)\n w = {job.whole} parameter(1)
 h = {narrow} dot(x, x), {DOT}, {at(3)}
 c = {job.whole} convert(h)
 ROOT y = {job.whole} dot(c, w), {DOT}, {precision}{at(job.line)}"""
    job.write(after if job.rng.random() < 0.5 else None, after, is_sharded=False)
    return [f"model.py:{job.line}", "runs in f32"]


def padding(job, is_sick):
    shape = f"f32[{job.size * 64},{job.rng.randint(2, 40) if is_sick else 120}]"
    after = f" x = {shape} parameter(0)\n ROOT y = {shape}{{1,0:T(8,128)}} sine(x), {at(job.line)}"
    job.write(None, after, is_sharded=False)
    return [f"model.py:{job.line}", "T(8,128)"]


def recompiled(job, is_sick):
    """The healthy folder has functions of one name from different lines."""
    lengths = job.rng.sample(range(100, 999), job.rng.randint(2, 5))
    for number, length in enumerate(lengths):
        line = job.line if is_sick else job.line + 2 * number
        body = f""" w = f32[8] parameter(0), {named("w")}\n x = f32[{length}] parameter(1), {named("batch.tokens")}
 s = f32[{length}] sine(x), {at(line)}\n ROOT y = f32[{length}] cosine(s), {at(line + 1)}"""
        job.write(body, body, number=10 ** (number + 1) - 1, is_sharded=False)
    return [f"{len(lengths)} times", "batch.tokens was " + ", then ".join(f"f32[{each}]" for each in lengths)]


def nondeterministic(job, is_sick):
    after = f""" x = f32[8] parameter(0)\n i = s32[4,1] parameter(1)\n u = f32[4] parameter(2)
 ROOT y = f32[8] scatter(x, i, u), update_window_dims={{}}, inserted_window_dims={{0}},
 scatter_dims_to_operand_dims={{0}}, index_vector_dim=1,
 unique_indices={str(not is_sick).lower()}, to_apply=add, {at(job.line)}"""
    job.write(None, after, callees=ADD, is_sharded=False)
    return [f"model.py:{job.line}"]


_OWN_RULES = (
    full_rematerialization, large_replicated, collective_in_loop, copy_in_loop, unused_donation, missing_donation,
    large_constant, wide_product, padding, recompiled, nondeterministic,
)  # fmt: skip
RULE_OF = {maker: maker.__name__.replace("_", "-") for maker in _OWN_RULES}
RULE_OF |= {accumulated_sum: "collective-in-loop", dropped_donation: "unused-donation"}
RULE_OF |= {gathered_cache: "collective-in-loop", recomputed_state: "missing-donation"}
