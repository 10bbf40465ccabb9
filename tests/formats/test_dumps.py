"""`list`, `stats`, and which files of a dump folder count as modules."""

import json

import pytest
from paths import ROOT

import hlotool
from hlotool.formats.stages import dump_name

TESTDATA = ROOT / "testdata/debug"
TABLE = "HloModule table\nENTRY main {{\n  rows = s32[3] constant({})\n  ROOT minus = s32[3] negate(rows)\n}}\n"


@pytest.fixture
def dump(tmp_path):
    drain, shares = ((TESTDATA / name).read_text() for name in ("drain.hlo", "shares.hlo"))
    files = {
        "module_0001.jit_shares.before_optimizations.txt": shares.encode(),
        "module_0002.jit_drain.cpu_after_optimizations.txt": drain.encode(),
        "module_0002.jit_drain.cpu_after_optimizations.hlo.pb": hlotool.to_proto(hlotool.parse(drain)),
        "module_0002.jit_drain.0007.simplify.after_cse.before_dce.txt": drain.encode(),
        "module_0002.jit_drain.before_optimizations.txt": drain.encode(),
        "module_0002.jit_drain.cpu_after_optimizations-buffer-assignment.txt": b"BufferAssignment:\n",
        "module_0002.jit_drain.cpu_after_optimizations-memory-usage-report.pb": b"\n\x06\x08\x10\x1a\x02\x10\x01",
        "module_0002.jit_drain.ir-no-opt.ll": b"; ModuleID = 'kernel'\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "module", "stage"),
    [
        (
            "module_0007.jit_f.sm_9.0a_gpu_after_optimizations.hlo.pb",
            "module_0007.jit_f",
            "sm_9.0a_gpu_after_optimizations",
        ),
        (
            "module_0003.SyncTensorsGraph.120.before_optimizations.txt",
            "module_0003.SyncTensorsGraph.120",
            "before_optimizations",
        ),
        ("module_0001.jit_f.0012.fusion.after_x.before_y.txt", "module_0001.jit_f", "0012.fusion.after_x.before_y"),
        ("1700000000.module_0001.jit_f.snapshot.-5.pb", "1700000000.module_0001.jit_f", "snapshot.-5"),
        ("mine.hlo", "mine", ""),
    ],
)
def test_a_file_name_gives_module_and_stage(file, module, stage):
    assert dump_name(f"dump/{file}") == (module, stage)


def test_list_shows_the_largest_module_first_and_its_stages_in_order(cli, dump):
    rows = json.loads(cli("list", dump, "--format", "json").stdout)["modules"]
    assert [(row["module"][-5:], row["stage"][:8], len(row["files"]), row["instructions"]) for row in rows] == [
        ("drain", "before_o", 1, 29),
        ("drain", "0007.sim", 1, 29),
        ("drain", "cpu_afte", 2, 29),
        ("hares", "before_o", 1, 9),
    ]
    assert (rows[-1]["replicas"], rows[-1]["collectives"], rows[-1]["flops"]) == (4, 2, 6)
    lines = cli("list", dump).stdout.splitlines()
    assert lines[0].split() == [
        "module",
        "stage",
        "instructions",
        "devices",
        "collectives",
        "flops",
        "memory",
        "N",
        "file",
    ]
    assert lines[-1].split()[:6] == ["module_0001.jit_shares", "before_optimizations", "9", "4", "2", "6"]


def test_list_goes_on_past_a_damaged_and_an_invalid_module(cli, dump):
    (dump / "module_0003.cut.before_optimizations.hlo.pb").write_bytes(b"\n\x03cut\x12\x40")
    (dump / "wrong.hlo").write_text("x = f32[2] parameter(0)\ny = f32[3] negate(x)")
    result = cli("list", dump)
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 7)
    assert "cut off" in result.stderr
    assert "1 module with errors" in result.stderr


def test_list_has_one_row_for_all_snapshots_of_a_module(cli, tmp_path):
    for execution in (7, -3):
        module = hlotool.load(TESTDATA / "drain.hlo")
        (tmp_path / f"module_0002.jit_drain.snapshot.{execution}.pb").write_bytes(hlotool.to_proto(module))
    (row,) = json.loads(cli("list", tmp_path, "--format", "json").stdout)["modules"]
    assert (row["stage"], len(row["files"])) == ("snapshot", 2)


def test_list_says_how_to_get_a_dump(cli, tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        result = cli("list", folder)
        assert (result.exit_code, "--xla_dump_to" in result.stderr) == (2, True)


def test_verify_takes_only_the_modules_of_a_folder(cli, dump):
    result = cli("verify", dump)
    assert (result.exit_code, result.stdout) == (0, "5 modules: ok\n")


def test_stats_counts_opcodes_buffers_and_traffic(cli):
    found = json.loads(cli("stats", TESTDATA / "shares.hlo", "--format", "json", "--top", "1").stdout)
    assert next(iter(found["opcodes"].items())) == ("parameter", 3)
    assert [(each["instruction"], each["bytes"]) for each in found["largest_buffers"]] == [("all", 32)]
    traffic = [
        (each["instruction"], each["groups"], each["bytes_in"], each["bytes_out"])
        for each in found["collective_traffic"]
    ]
    assert traffic == [("all", "{}", 8, 32), ("start", "{{0,1},{2,3}}", 8, 8)]
    assert "shares.py:12" in cli("stats", TESTDATA / "shares.hlo").stdout


def test_extract_says_where_it_found_the_constants(cli, tmp_path):
    (tmp_path / "m.txt").write_text(TABLE.format("{...}"))
    (tmp_path / "m.hlo.pb").write_bytes(hlotool.to_proto(hlotool.parse(TABLE.format("{1, 2, 3}"))))
    done = cli("extract", tmp_path / "m.txt", "minus")
    assert "{1, 2, 3}" in done.stdout and "m.hlo.pb" in done.stderr


def test_elided_constants_come_from_the_proto_beside_the_text(tmp_path):
    text, proto = tmp_path / "m.txt", tmp_path / "m.hlo.pb"
    text.write_text(TABLE.format("{...}"))
    assert hlotool.Dump(text).stage().contents().constants_from is None
    proto.write_bytes(hlotool.to_proto(hlotool.parse(TABLE.format("{1, 2, 3}"))))
    stage = hlotool.Dump(text).stage()
    filled, _, source = stage.contents()
    assert (filled.to_text(), source) == (TABLE.format("{1, 2, 3}"), str(proto))
    assert stage.module().to_text() == TABLE.format("{...}")
    text.write_text(TABLE.format("{...}").replace("[3]", "[4]"))
    with pytest.raises(hlotool.InputError, match=r"no such s32\[4\] constant"):
        hlotool.Dump(text).stage().contents()
