"""Measured time, against profiles in which the truth is planted."""

import json
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from paths import ROOT
from profiles import MICROSECOND, MICROSECONDS, PAUSE, TRANSFER, TRIPS, Event, Job, step_text

import hlotool
from hlotool.formats.profile import PROGRESS
from hlotool.passes.profile.intervals import Cover

PLATFORMS = ("CPU", "GPU", "TPU")
H100 = {"compute_cap_major": 9, "core_count": 132, "clock_rate": 1_980_000, "memory_bandwidth": 3 * 10**12}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="host.xplane.pb"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.xspace() if isinstance(content, Job) else content)
        return path

    return save


def seconds_of(measured):
    return {each.instruction: each.seconds for each in measured.kernels}


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("runs", [1, 2, 5])
def test_kernels_have_their_own_time_and_the_parts_add_up(saved, platform, runs):
    job = Job(platform, runs, seed=runs)
    measured = hlotool.stats(saved(job)).measured
    assert (measured.runs, len(measured.devices), measured.notes) == (runs, 4, [])
    assert seconds_of(measured) == pytest.approx(job.seconds)
    assert {name: time for name, time in measured.step._asdict().items() if time} == pytest.approx(job.parts)
    assert (measured.kernels[0].instruction, measured.kernels[0].runs) == ("product", 4 * runs * TRIPS)
    assert measured.between_runs == (pytest.approx(PAUSE / 1e6, rel=0.02) if runs > 1 else None)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_time_is_summed_by_line_scope_and_phase(saved, platform):
    job = Job(platform)
    measured = hlotool.measure(saved(job))
    assert next(iter(measured.lines.items())) == ("model.py:11", (pytest.approx(job.seconds["product"]), 0))
    assert measured.scopes["layers", "act"].seconds == pytest.approx(job.seconds["squash"])
    backward = job.seconds["beside"] + job.seconds["start"] + job.seconds["done"]
    assert measured.phases["backward"].seconds == pytest.approx(backward)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_compute_beside_a_collective_hides_it(saved, platform):
    measured = hlotool.measure(saved(Job(platform, noise=0)))
    (collective,), (axis,) = measured.collectives, measured.axes
    assert (collective.instruction, collective.opcode, collective.runs) == ("start", "all-reduce", 16)
    assert axis.members == 2
    for each in (collective, axis):
        assert measured.per_step(each.seconds) == pytest.approx(TRANSFER / 1e6)
        assert measured.per_step(each.exposed_seconds) == pytest.approx((TRANSFER - MICROSECONDS["beside"]) / 1e6)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("late", [None, 0, 3])
def test_only_a_late_device_is_named(saved, platform, late):
    for seed in range(3):
        measured = hlotool.measure(saved(Job(platform, runs=8, seed=seed, late=late)))
        assert measured.straggler == (None if late is None else f"{platform}:{late}")


def test_a_part_of_the_devices_names_no_late_one(saved):
    job = Job("GPU", late=0)
    del job.planes["/device:GPU:3"]
    measured = hlotool.measure(saved(job))
    assert measured.straggler is None and "3 of the module's 4 devices" in measured.notes[0]


def test_the_hosts_of_a_job_are_read_together(saved, tmp_path):
    for host, devices in (("node-9", (0, 1)), ("node-10", (2, 3))):
        job = Job("GPU", late=2)
        job.planes = {f"/device:GPU:{at}": job.planes[f"/device:GPU:{each}"] for at, each in enumerate(devices)}
        saved(job, f"plugins/profile/2026_01_02/{host}.xplane.pb")
    saved(Job("GPU", runs=9), "plugins/profile/2026_01_01/node-9.xplane.pb")
    measured = hlotool.measure(tmp_path)
    assert seconds_of(measured) == pytest.approx(job.seconds)
    assert measured.straggler == "node-10 GPU:0" and "earlier profiles" in measured.notes[0]


@pytest.mark.parametrize("form", ["xplane.pb", "trace.json.gz"])
def test_work_in_the_thread_pool_is_not_idle(saved, form):
    job = Job("CPU", runs=2, noise=0)
    for events in job.planes["/host:CPU"].values():
        for event in events:
            event.duration //= 4 if event.name == "product" else 1
    saved(job.text.encode(), "module_0007.jit_step.cpu_after_optimizations.txt")
    measured = hlotool.measure(saved(job if form == "xplane.pb" else job.chrome_trace(), f"host.{form}"))
    product = next(each for each in measured.kernels if each.instruction == "product")
    assert (product.seconds, product.background_seconds) == pytest.approx(np.array([1, 3]) * job.seconds["product"] / 4)
    assert measured.step.background == pytest.approx(measured.per_step(product.background_seconds))
    assert measured.step.idle == pytest.approx(job.parts["idle"])


def test_an_op_is_not_charged_for_those_that_ran_before_its_end_was_marked(saved):
    job = Job("CPU", runs=1, noise=0)
    for events in job.planes["/host:CPU"].values():
        for mark, successor in zip(
            *([e for e in events if e.name == n] for n in ("end: next", "product")), strict=True
        ):
            mark.start = successor.start + successor.duration + MICROSECOND
            events.append(Event("ThunkExecutor::Execute", successor.start, successor.duration))
    assert not any(each.background_seconds for each in hlotool.measure(saved(job)).kernels)


def test_an_op_whose_end_was_not_recorded_lasts_as_long_as_its_run(saved):
    job = Job("CPU", runs=1, noise=0)
    for events in job.planes["/host:CPU"].values():
        events[:] = [each for each in events if each.name != "end: beside"]
    step = hlotool.measure(saved(job)).step
    assert step.idle == 0 and step.background == pytest.approx(job.parts["idle"] + job.parts["collectives"])


def test_a_loop_that_was_compiled_whole_is_a_kernel(saved):
    job = Job("CPU")
    for events in job.planes["/host:CPU"].values():
        events[:] = [each for each in events if each.name not in ("next", "product", "squash")]
    assert hlotool.measure(saved(job)).kernels[0].instruction == "loop"


def test_kernels_of_a_command_buffer_are_known_by_their_names(saved):
    job = Job("GPU", suffix=".1", graphs=True)
    measured = hlotool.measure(saved(job))
    assert seconds_of(measured) == pytest.approx(job.seconds)
    assert measured.runs == 4 and ["command buffers" in note for note in measured.notes] == [True]


def test_an_instruction_of_several_kernels_runs_once(saved):
    job = Job("GPU", runs=3)
    for device in range(4):
        stream = job.planes[f"/device:GPU:{device}"]["Stream #7(Compute)"]
        stream += [
            Event(each.name, each.start + each.duration, 0, each.stats) for each in stream if each.name == "beside"
        ]
    measured = hlotool.measure(saved(job))
    assert measured.runs == 3 and {each.instruction: each.runs for each in measured.kernels}["beside"] == 12


@pytest.mark.parametrize("lost", [1, 4, 9, 10])
def test_a_run_that_is_cut_on_one_device_is_left_out_on_all(saved, lost):
    job = Job("GPU", runs=5, noise=0)
    del job.planes["/device:GPU:1"]["Stream #7(Compute)"][:lost]
    measured = hlotool.measure(saved(job))
    assert (measured.runs, measured.steps) == (4, 16) and measured.step.idle == pytest.approx(job.parts["idle"])
    assert measured.between_runs == pytest.approx(PAUSE / 1e6)


@pytest.mark.parametrize("platform", ["CPU", "GPU"])
@pytest.mark.parametrize("seed", range(8))
def test_the_step_is_the_same_wherever_the_trace_starts_and_ends(saved, platform, seed):
    job, chance = Job(platform, runs=4, noise=0, late=2), random.Random(seed)
    whole = hlotool.measure(saved(job, "whole.xplane.pb"))
    period = (whole.step.seconds + whole.between_runs) * 1e12
    start, end = (1000 * MICROSECOND + run * period + chance.random() * whole.step.seconds * 1e12 for run in (0, 3))
    for line in (line for plane in job.planes.values() for line in plane.values()):
        line[:] = [each for each in line if start <= each.start <= end - each.duration]
    cut = hlotool.measure(saved(job))
    assert list(cut.step) == pytest.approx(list(whole.step)) and cut.straggler == whole.straggler is not None
    assert {name: cut.per_step(time) for name, time in seconds_of(cut).items()} == pytest.approx(
        {name: whole.per_step(time) for name, time in seconds_of(whole).items()}
    )
    recorded = [
        each for plane in job.planes.values() for name, line in plane.items() for each in line if name[0] in "Sw"
    ]
    products = sum(each.duration for each in recorded if each.name == "product") / 1e12
    figures = cut.to_json()
    assert figures["kernels"][0]["seconds"] == pytest.approx(products)
    assert figures["whole_runs"]["runs"] == cut.runs < figures["runs"]


def test_lint_ranks_by_measured_time(saved):
    text = (ROOT / "testdata" / "profiles" / "two_copies.hlo").read_text()
    for slow, fast in (("small_copy", "large_copy"), ("large_copy", "small_copy")):
        job, order = Job("GPU", runs=0), sorted([slow, fast])
        job.planes["/device:GPU:0"] = {"Stream #1": (stream := [])}
        for name in [name for name in order for _ in range(8)]:
            start = stream[-1].start + stream[-1].duration if stream else 0
            stats = {"hlo_op": name, "hlo_module": "jit_step"}
            stream.append(Event(name, start, (300 if name == slow else 100) * MICROSECOND, stats))
        first, second = hlotool.lint(saved(job.xspace({"jit_step(7)": text})), ignore=["missing-donation"])
        assert slow in first.notes[0].message and "75% of the measured step" in first.message
        assert (first.seconds, second.seconds) == pytest.approx((2400e-6, 800e-6))


def test_runs_are_found_around_a_loop_whose_count_varies(saved):
    job = Job("GPU", runs=4, noise=0)
    job.text = job.text.replace("compare(j, most)", "compare(j, j)")
    for device in range(4):
        del job.planes[f"/device:GPU:{device}"]["Stream #7(Compute)"][3:6]
    measured = hlotool.measure(saved(job))
    assert measured.runs == 4 and measured.step.seconds == pytest.approx(sum(job.parts.values()))


@pytest.mark.parametrize(
    ("properties", "gpu", "bytes_per_second"),
    [
        (H100, None, 3e12),
        (H100 | {"device_vendor": "AMD", "compute_cap_minor": 4}, None, 6e12),
        ({"peak_teraflops_per_second": 197.0, "peak_hbm_bw_gigabytes_per_second": 819.0}, None, 819e9),
        (H100 | {"compute_cap_major": 5}, None, None),
        ({}, "a100", 2.039e12),
    ],
)
def test_rates_and_the_roofline_of_a_known_device(saved, properties, gpu, bytes_per_second):
    job = Job("GPU", noise=0)
    job.properties = properties
    kernels = {each.instruction: each for each in hlotool.measure(saved(job), gpu=gpu).kernels}
    assert kernels["product"].flops_per_second == pytest.approx(2 * 64**3 / 400e-6)
    assert kernels["squash"].bytes_per_second == pytest.approx(rate := 2 * 4 * 64 * 64 / 100e-6)
    assert kernels["squash"].roofline_fraction == (bytes_per_second and pytest.approx(rate / bytes_per_second))


def test_the_module_with_the_most_time_is_the_default(saved):
    job = Job("GPU")
    stats = {"hlo_op": "n", "hlo_module": "jit_step", "program_id": 3}
    job.planes["/device:GPU:0"]["Stream #7(Compute)"].append(Event("n", 0, 8 * MICROSECOND, stats))
    earlier = "HloModule jit_step\nENTRY e { p = f32[] parameter(0)\n ROOT n = f32[] negate(p) }"
    path = saved(job.xspace({"jit_step(3)": earlier, "jit_step(7)": job.text, "jit_idle(9)": earlier}))
    for choice in (None, "jit_step", 1):
        assert seconds_of(hlotool.measure(path, choice)) == pytest.approx(job.seconds)
        assert hlotool.load(path, choice).header.num_partitions == 4
    assert seconds_of(hlotool.measure(path, 0)) == {"n": pytest.approx(8e-6)}
    assert "jit_idle did not run" in hlotool.measure(path, "jit_idle").notes[0]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_chrome_trace_takes_its_module_from_the_dump_around_it(saved, tmp_path, platform):
    job = Job(platform)
    saved(job.text.encode(), "module_0007.jit_step.cpu_after_optimizations.txt")
    saved(step_text(".x").encode(), "module_0007.jit_step.before_optimizations.txt")
    saved(step_text(".y").encode(), "module_0008.jit_step.cpu_after_optimizations.txt")
    trace = saved(job.chrome_trace(), "plugins/profile/2026_01_01/host.trace.json.gz")
    for path, choice in ((trace, None), (tmp_path, None), (tmp_path, "jit_step"), (tmp_path, "module_0007")):
        measured = hlotool.stats(path, pick=choice).measured
        assert seconds_of(measured) == pytest.approx(job.seconds)
        assert (measured.runs, next(iter(measured.lines)), measured.notes) == (4, "model.py:11", [])
    assert hlotool.stats(tmp_path, pick="module_0007.before_optimizations").measured is None


@pytest.mark.parametrize("platform", PLATFORMS)
def test_without_modules_there_are_still_the_kernels(cli, saved, platform):
    job = Job(platform)
    path = saved(job.xspace({}))
    done = cli("stats", path, "--format", "json")
    measured = json.loads(done.stdout)["measured"]
    assert {each["instruction"]: each["seconds"] for each in measured["kernels"]} == pytest.approx(job.seconds)
    assert (done.exit_code, measured["runs"]) == (0, 4) and "holds no modules" in done.stderr
    listed = cli("list", path)
    assert listed.exit_code == 2 and "holds no modules" in listed.stderr


def test_a_module_of_another_compilation_is_said_not_to_fit(cli, saved):
    job = Job("GPU")
    done = cli("stats", saved(job.xspace({"jit_step(7)": step_text(".9")})))
    assert "does not fit the events: it lacks 5 instructions" in done.stderr and "%product" in done.stderr
    assert "product" in done.stdout


def test_a_profile_in_which_nothing_ran_says_so(cli, saved):
    done = cli("stats", saved(Job("GPU", runs=0)))
    assert done.exit_code == 0 and "no event of the profile names an instruction" in done.stderr


def test_a_cut_off_file_keeps_the_planes_before_the_cut(cli, saved):
    path = saved(Job("GPU").xspace()[:-200])
    done = cli("stats", path, "--format", "json")
    assert json.loads(done.stdout)["measured"]["devices"] == ["GPU:0", "GPU:1", "GPU:2"]
    assert done.exit_code == 1 and "is cut off" in done.stderr and "/device:GPU:3" in done.stderr
    listed = cli("list", path)
    assert "jit_step" in listed.stdout and "is cut off" in listed.stderr
    assert cli("verify", path).exit_code == 1


def test_a_file_that_is_cut_before_its_events_still_has_its_modules(cli, saved):
    path = saved(Job("CPU").xspace()[:-3000])
    for command, said in (("stats", "Memory peaks"), ("lint", "1 error")):
        done = cli(command, path)
        assert done.exit_code == 1 and said in done.stdout and "is cut off" in done.stderr


def test_lint_gives_the_findings_of_a_cut_off_profile_too(saved):
    text = (ROOT / "testdata" / "profiles" / "two_copies.hlo").read_text()
    damage, *others = hlotool.lint(saved(Job("CPU").xspace({"jit_step(7)": text})[:-3000]))
    assert "is cut off" in damage.message and "copy-in-loop" in {each.rule for each in others}


def test_a_profile_with_its_dump_is_the_same_as_the_profile_alone(cli, saved, tmp_path):
    job = Job("GPU")
    saved(job.text.encode(), "a/module_0007.jit_step.cpu_after_optimizations.txt")
    saved(job.text.replace("tanh", "sine").encode(), "a/module_0007.jit_step.before_optimizations.txt")
    saved(job, "a/host.xplane.pb")
    assert cli("diff", tmp_path / "a", saved(job, "b/host.xplane.pb")).exit_code == 0
    assert hlotool.stats(tmp_path / "a").compilation.source is not None


def test_a_cut_off_chrome_trace_keeps_the_events_before_the_cut(cli, saved):
    done = cli("stats", saved(Job("GPU", runs=20).chrome_trace()[:-3000], "host.trace.json.gz"))
    assert done.exit_code == 1 and "cut off" in done.stderr and "product" in done.stdout


@pytest.mark.parametrize("platform", PLATFORMS)
def test_no_damage_is_a_crash(cli, saved, platform):
    whole, rng = Job(platform, runs=2).xspace(), random.Random(0)
    for size in (0, 1, 10, 40, *rng.sample(range(len(whole)), 10)):
        done = cli("stats", saved(whole[:size]))
        assert done.exit_code == 1 and ("cut off" in done.stderr or "empty" in done.stderr), size
    for _ in range(40):
        data = bytearray(whole)
        for at in rng.sample(range(len(whole)), 3):
            data[at] = rng.randrange(256)
        done = cli("stats", saved(bytes(data)))
        assert done.exit_code in (0, 1, 2, 3), done.stderr


def test_the_rows_of_a_table_add_up_to_the_step(cli, saved):
    shown = cli("stats", saved(Job("GPU")), "--by", "line", "--top", 2).stdout
    shares = [float(word[:-1]) for word in shown[shown.index("\nline ") :].split("\n\n")[0].split() if word[-1] == "%"]
    assert shares[-1] == 100 and sum(shares[:-1]) == pytest.approx(100, abs=0.4)
    assert all(row in shown for row in ("model.py:11", "(3 more)", "(idle)", "(no instruction)"))


def test_the_other_commands_take_a_profile(cli, saved, tmp_path):
    path = saved(Job("CPU"), "trace/plugins/profile/2026_01_01/host.xplane.pb")
    for given in (path, tmp_path / "trace"):
        assert "jit_step" in cli("list", given).stdout
        assert "all-reduce-start" in cli("parse", given).stdout
        for words in (["verify"], ["lint"], ["view", "-o", tmp_path / "page.html"], ["run", "--backend", "numpy"]):
            assert cli(*words, given).exit_code == 0, words
    assert cli("stats", "-", input=path.read_bytes()).stdout == cli("stats", path).stdout


def test_reading_tells_its_progress(saved):
    shares = []
    token = PROGRESS.set(shares.append)
    try:
        hlotool.measure(saved(Job("GPU")))
    finally:
        PROGRESS.reset(token)
    assert len(shares) > 4 and shares == sorted(shares) and shares[-1] == 1


def test_a_typical_step_is_given_as_a_timeline(saved):
    measured = hlotool.measure(saved(Job("GPU", noise=0)))
    own = [each for each in measured.timeline() if each.device == "GPU:1"]
    assert [each.name for each in own] == ["next", "product", "squash"] * 3 + ["start", "beside", "MemcpyD2D", "update"]
    assert own[0].start == 0 and own[-1].start + own[-1].seconds == pytest.approx(measured.step.seconds)


def test_a_cover_is_the_union_of_its_intervals():
    rng = np.random.default_rng(0)
    for count in range(30):
        starts = np.sort(rng.integers(0, 60, count))
        ends = starts + rng.integers(0, 8, count)
        moments = {moment for start, end in zip(starts, ends, strict=True) for moment in range(start, end)}
        cover = Cover(starts, ends)
        assert cover.length == len(moments)
        assert cover.within(np.array([-5, 20]), np.array([10, 45])).tolist() == [
            len(moments & set(range(10))),
            len(moments & set(range(20, 45))),
        ]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_diff_finds_the_slower_line_after_lines_moved_and_names_changed(cli, saved, platform):
    before = saved(Job(platform, runs=6), "a/host.xplane.pb")
    after = saved(Job(platform, runs=6, seed=1, slower={"squash": 3}, suffix=".5", shift=1), "b/host.xplane.pb")
    report = hlotool.slowdown(hlotool.measure(before), hlotool.measure(after))
    (line,), (scope,) = (
        [each for each in rows if each.verdict != "within noise"] for rows in (report.lines, report.scopes)
    )
    assert (line.name_before, line.name_after, line.verdict) == ("model.py:12", "model.py:13", "slower")
    assert scope.name_after == ("layers", "act") and scope.seconds == pytest.approx(600e-6, rel=0.02)
    done = cli("diff", before.parent, after.parent)
    assert done.exit_code == 0 and "model.py:13 (was model.py:12)" in done.stdout
    assert json.loads(cli("diff", after, before, "--format", "json").stdout)["measured"]["step"]["verdict"] == "faster"


def test_a_diff_calls_noise_noise(saved):
    reports = [hlotool.measure(saved(Job("GPU", runs=5, seed=seed, noise=0.3))) for seed in range(6)]
    for before, after in pairwise(reports):
        assert {each.verdict for each in hlotool.slowdown(before, after).lines} == {"within noise"}
    single = hlotool.measure(saved(Job("GPU", runs=1, slower={"product": 2})))
    assert hlotool.slowdown(reports[0], single).step.verdict == "untested"


def test_a_profile_from_jax_agrees_with_its_own_reader(tmp_path):
    import jax

    @jax.jit
    def step(x):
        return jax.lax.fori_loop(0, 3, lambda _, y: jax.numpy.tanh(y @ y), x)

    x = np.ones((256, 256), np.float32)
    with jax.profiler.trace(tmp_path):
        for _ in range(2):
            step(x).block_until_ready()
    (path,) = tmp_path.rglob("*.xplane.pb")
    truth = Counter()
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    for event in (each for plane in planes for line in plane.lines for each in line.events):
        if dict(event.stats).get("hlo_module") == "jit_step" and not event.name.startswith("while"):
            truth[event.name] += event.duration_ns / 1e9
    for given in (tmp_path, *tmp_path.rglob("*.trace.json.gz")):
        measured = hlotool.measure(given, "jit_step")
        assert seconds_of(measured) == pytest.approx(truth, rel=1e-3)
        assert measured.runs == 2 and "test_profile.py" in next(iter(measured.lines))


def test_a_run_has_the_same_report_and_a_trace(cli, tmp_path):
    path, trace = ROOT / "testdata" / "engine" / "loops.hlo", tmp_path / "run.json"
    done = cli("run", path, "--profile", "--repeat", 3, "--perfetto", trace, "--format", "json")
    profile = json.loads(done.stdout)["profile"]
    measured = profile["measured"]
    assert (
        measured["runs"] == 3 and {each["instruction"]: each["runs"] for each in measured["kernels"]}["product"] == 45
    )
    assert sum(each["seconds"] for each in measured["kernels"]) / 3 == pytest.approx(
        measured["step"]["parts"]["compute"]
    )
    events = [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == "X"]
    assert Counter(each["name"] for each in events)["product"] == sum(
        each["calls"] for each in profile["kernels"] if each["instruction"] == "product"
    )
    assert all(one["ts"] + one["dur"] <= two["ts"] + 1e-3 for one, two in pairwise(events))
    assert cli("run", path, "--perfetto", trace).exit_code == 2


def test_a_run_on_several_devices_has_lines_and_collectives(cli, saved, tmp_path):
    done = cli("run", saved(step_text().encode(), "step.hlo"), "--profile", "--perfetto", tmp_path / "run.json")
    assert all(word in done.stderr for word in ("on 4 devices", "model.py:1", "layers/", "backward", "not hidden"))
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert len({each["pid"] for each in events if each.get("cat") == "collective"}) == 4


def test_a_manual_region_is_not_counted_twice(cli):
    done = cli("run", ROOT / "testdata" / "profiles" / "region.mlir", "--profile", "--format", "json")
    measured = json.loads(done.stdout)["profile"]["measured"]
    assert [(each["axes"], each["members"], each["runs"]) for each in measured["collectives"]] == [(["x"], 4, 1)]
    assert sum(each["seconds"] for each in measured["kernels"]) <= measured["step"]["seconds"]
