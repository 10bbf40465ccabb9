"""A program for each device: who meets whom, what is said when they do not fit, and where logs part."""

import json

import numpy as np
import pytest
from pods import both_engines, failure, module, reducer

import hlotool

LOSS = 'loss = f32[4] all-reduce(p), to_apply=plus, metadata={source_file="train.py" source_line=10}'
GRAD = 'grad = f32[4] all-reduce(q), to_apply=plus, metadata={source_file="train.py" source_line=20}'


def text(*lines):
    callees = reducer() + reducer("most", "maximum") + reducer("whole", "add", "s32")
    body = "\n".join(["p = f32[4] parameter(0)", "q = f32[4] parameter(1)", *lines])
    return module(body, callees).to_text()


def program(*lines):
    return hlotool.parse(text(*lines))


def run(programs, backend="numpy"):
    executable = hlotool.compile(programs, backend=backend)
    arguments = [[np.full(4, 1 + at, np.float32), np.full(4, 10 + at, np.float32)] for at in range(len(programs))]
    return executable.run_devices(arguments), executable.warnings


def files(folder, texts):
    for rank, content in enumerate(texts):
        (folder / f"rank{rank}.txt").write_text(content)
    return [folder / f"rank{rank}.txt" for rank in range(len(texts))]


@both_engines
def test_each_device_runs_its_own_program(backend):
    started = "s = f32[4] all-reduce-start(q), to_apply=plus", "d = f32[4] all-reduce-done(s)", "n = f32[4] negate(d)"
    results, warnings = run([program(LOSS), program(*started)], backend)
    assert [each[0] for each in results] == [12, -12] and warnings == []


def test_a_pipeline_of_two_stages():
    link = "channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs={{0,1}}}"
    token = "t = token[] after-all()"
    sender = program(
        token, f"s = (f32[4], u32[], token[]) send(q, t), {link}", "d = token[] send-done(s), channel_id=1"
    )

    def receiver(shape):
        done = f"d = ({shape}, token[]) recv-done(r), channel_id=1"
        return program(token, f"r = ({shape}, u32[], token[]) recv(t), {link}", done)

    assert run([sender, receiver("f32[4]")])[0][1][0].tolist() == [10] * 4
    assert hlotool.dry_run([sender, receiver("f32[4]")]).traffic[0].groups == ((0, 1),)
    found = failure(hlotool.dry_run, [sender, receiver("f32[5]")])
    assert (
        found == failure(run, [sender, receiver("f32[5]")]) and "expects f32[5], but replica 0 sent f32[4]" in found[2]
    )


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ("y = f32[12] all-gather(p), dimensions={0}", "differ in opcode: replica 1 has all-gather"),
        (
            "x = f32[2,2] reshape(p)\ny = f32[2,2] all-reduce(x), to_apply=plus",
            "differ in shape: replica 1 has f32[2,2]",
        ),
        ("x = s32[4] convert(p)\ny = s32[4] all-reduce(x), to_apply=whole", "element type: replica 1 has s32[4]"),
        ("y = f32[4] all-reduce(p), to_apply=most", "differ in reducer: replica 1 has maximum"),
        ("y = f32[4] all-reduce(p), replica_groups={{2,1,0}}, to_apply=plus", "differ in groups: replica 1"),
        ("y = f32[4] all-reduce(p), replica_groups={{0,1},{2}}, to_apply=plus", "the groups differ"),
        ("y = f32[4] all-reduce(p), replica_groups={{0,2},{1}}, to_apply=plus", "but for replica 1 it is replica 1"),
        ("y = f32[4] all-reduce(p), channel_id=3, to_apply=plus", "the channels differ"),
        ("y = f32[4] copy(p)", "replica 1 ran to the end of the program without a meeting"),
    ],
)
def test_the_odd_rank_is_named_alike_with_and_without_data(odd, said):
    programs = [program(LOSS), program(odd), program(LOSS)]
    status, _, message = found = failure(run, programs)
    assert status == 1 and said in message and "from train.py:10" in message
    assert "replicas 0, 2 run m, with 1 collective" in message
    assert failure(hlotool.dry_run, programs) == found


def test_a_collective_that_one_rank_leaves_out_is_pointed_at(cli, tmp_path):
    done = cli("run", *files(tmp_path, [text(LOSS, GRAD)] * 5 + [text(GRAD)] + [text(LOSS, GRAD)] * 2), "--dry")
    assert done.exit_code == 1 and "replicas 0-4, 6, 7 wait at all-reduce %grad" in done.stderr
    assert "from train.py:10) on replicas 0-4, 6, 7 met all-reduce %grad" in done.stderr
    assert "from train.py:20) on replica 5, whose program seems to leave it out" in done.stderr


def numbered(first, second):
    """As a tracer writes them: the names say only which came first."""
    return program(*(f"all-reduce.{at} = {line.partition(' = ')[2]}" for at, line in enumerate((first, second))))


def bare(line):
    return line.partition(", metadata")[0]


@pytest.mark.parametrize("spell", [str, bare])
@pytest.mark.parametrize("write", [program, numbered])
def test_like_collectives_in_another_order_get_one_warning(write, spell):
    programs = [write(spell(LOSS), spell(GRAD)), write(spell(GRAD), spell(LOSS))]
    (warning,) = hlotool.dry_run(programs).warnings
    assert (warning.rule, warning.severity) == ("collective-order", "warning") and run(programs)[1] == [warning]


def test_names_that_are_only_shifted_get_none():
    def shifted(by):
        return program(*(f"sum.{at + by} = f32[4] all-reduce(p), to_apply=plus" for at in range(3)))

    assert hlotool.dry_run([shifted(0), shifted(1)]).warnings == []


def log(*graphs):
    return "".join(f"[ScheduleSyncTensorsGraph]\n## BEGIN_GRAPH\n{each}\n\n## END_GRAPH\n\n" for each in graphs)


def test_logs_are_sequences_of_graphs(cli, tmp_path):
    step, local = text(LOSS, GRAD), text("n = f32[4] negate(p)")
    usual, printing = log(step, step, step), log(step, text(LOSS), local, text(GRAD), step)
    done = cli("run", *files(tmp_path, [usual, usual, printing]), "--dry", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["meetings"], report["parting"]["graph"]) == (0, 6, 1)
    assert [each["devices"] for each in report["parting"]["groups"]] == [[0, 1], [2]]
    done = cli("run", *files(tmp_path, [usual, log(step, step), usual]))
    assert done.exit_code == 1 and "wait at all-reduce %loss (graph 2, " in done.stderr
    assert "the ranks part at graph 2" in done.stderr and "replica 1 has no more graphs" in done.stderr


def test_every_device_or_every_host_needs_a_program():
    eight = hlotool.parse(text(LOSS).replace("HloModule m", "HloModule m, replica_count=8"))
    assert failure(hlotool.compile, [eight] * 3)[:2] == (2, "device-count")
    assert hlotool.compile([eight, eight]).replicas == 8
    assert hlotool.compile([eight]).replicas == 8
    assert failure(hlotool.dry_run, [])[0] == 2


def test_the_command_gives_each_file_its_inputs(cli, tmp_path):
    paths = files(tmp_path, [text(LOSS), text(GRAD, "n = f32[4] negate(grad)")])
    devices = json.loads(cli("run", *paths, "--fill", "ones", "--format", "json").stdout)["devices"]
    assert [each["outputs"][0]["values"][0] for each in devices] == [2, -2]
    assert cli("run", *paths, "--find-nan").exit_code == 2
