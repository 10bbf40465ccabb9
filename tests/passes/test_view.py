"""What the viewer's page is given to show, without a browser."""

import random
import re

import pytest
from paths import ROOT, TESTDATA
from view_modules import history, layered, write_passes

import hlotool
from hlotool.passes.view.bundle import script

SHARDED = TESTDATA / "view/sharded"


def parts(source):
    """Those of the stage that the page opens on."""
    content = hlotool.view(source).to_json()
    return content["modules"][content["stages"][content["first"]]["module"]]


def random_schedule(seed, count):
    """Arrays of several sizes with lives of any length, some of them updated in place."""
    generator, lines = random.Random(seed), ["v0 = f32[64] parameter(0)", "zero = s32[] constant(0)"]
    sizes = [64]
    for number in range(1, count):
        source = generator.randrange(max(number - 30, 0), number)
        size = generator.choice([sizes[source], sizes[source], 8, 32, 64, 256])
        if size == sizes[source]:
            work = generator.choice([f"negate(v{source})", f"dynamic-update-slice(v{source}, v{source}, zero)"])
        elif size < sizes[source]:
            work = f"slice(v{source}), slice={{[0:{size}]}}"
        else:
            work = f"concatenate({', '.join([f'v{source}'] * (size // sizes[source]))}), dimensions={{0}}"
        place = (
            f'op_name="jit(f)/part{generator.choice("abcdefghijkl")}/op" source_file="m.py" source_line={number % 11}'
        )
        lines.append(f"v{number} = f32[{size}] {work}, metadata={{{place}}}")
        sizes.append(size)
    return hlotool.parse("HloModule m, is_scheduled=true\nENTRY main {\n" + "\n".join(lines) + "\n}")


@pytest.mark.parametrize(("seed", "count"), [(0, 40), (1, 200), (2, 1500)])
def test_holdings_and_stacked_areas_add_up_to_what_stats_says_at_every_step(seed, count):
    module = random_schedule(seed, count)
    figures, shown = hlotool.stats(module).to_json(), parts(module)
    chart, held = shown["memory"]["chart"], figures["memory"]["bytes"]
    for step, expected in enumerate(held):
        assert sum(adds for first, last, adds, *_ in chart["holdings"] if first <= step <= last) == expected
    ends = [*chart["drawn"][1:], len(held)]
    fullest = [max(held[start:end]) for start, end in zip(chart["drawn"], ends, strict=True)]
    for stack in chart["stacks"]:
        assert list(map(sum, zip(*(area["bytes"] for area in stack["areas"]), strict=True))) == fullest
    at_peak = [
        cells[0][0]
        for first, last, adds, _, cells in chart["holdings"]
        if adds and first <= chart["peak"] <= last and isinstance(cells[0], list)
    ]
    names = {shown["listing"]["name"][number] for number in at_peak}
    assert names == {each["instruction"] for each in figures["peak"]["live"] if each["python_line"]} - {"v0"}


def test_every_grouping_adds_up_to_the_totals_of_stats():
    module = random_schedule(3, 100)
    report = hlotool.stats(module)
    for grouping in parts(module)["overview"]["groupings"]:
        boxes = grouping["boxes"]
        assert boxes[0]["sizes"] == pytest.approx([report.roofline.seconds, report.totals.flops, report.peak.bytes])
        for box in filter(lambda box: box["children"], boxes):
            inner = zip(*(boxes[child]["sizes"] for child in box["children"]), strict=True)
            assert list(map(sum, inner)) == pytest.approx(box["sizes"])


def test_layers_fold_only_if_their_products_are_as_large():
    lines = [
        f"  d{n} = f32[{rows},8] dot(x{rows}, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, "
        f'metadata={{op_name="jit(f)/Dense_{n}/dot_general"}}'
        for n, rows in enumerate([4, 4, 4, 16])
    ]
    inputs = ["x4 = f32[4,8] parameter(0)", "x16 = f32[16,8] parameter(1)", "w = f32[8,8] parameter(2)"]
    boxes = parts(hlotool.parse("\n".join([*inputs, *lines])))["overview"]["groupings"][0]["boxes"]
    assert sorted(box["label"] for box in boxes if "Dense" in box["label"]) == [
        "Dense_* \N{MULTIPLICATION SIGN} 3",
        "Dense_3",
    ]


def test_a_name_picks_all_stages_of_a_module_and_a_full_name_one(tmp_path):
    write_passes(tmp_path, history())
    (tmp_path / "module_0001.other.before_optimizations.txt").write_text(layered(1))
    assert len(hlotool.view(tmp_path).stages) == 6
    assert [stage.label for stage in hlotool.view(tmp_path, "net").stages] == list(history())
    assert len(hlotool.view(tmp_path, "net.0001.main_pipeline.after_idle.before_next").stages) == 1
    assert len(hlotool.view(tmp_path, 2).stages) == 1


def test_the_page_opens_on_a_compiled_module_and_not_on_a_larger_file_beside_it(tmp_path):
    write_passes(tmp_path, history())
    (tmp_path / "shardy").mkdir()
    (tmp_path / "shardy/00.input_module.hlo").write_text(layered(9))
    content = hlotool.view(tmp_path).to_json()
    assert content["stages"][content["first"]]["label"] == "dce"


def test_stages_with_one_text_share_their_data_and_are_marked(tmp_path):
    content = hlotool.view(write_passes(tmp_path, history())).to_json()
    assert len(content["modules"]) == 4
    assert [stage["changed"] > 0 for stage in content["stages"]] == [False, False, True, True, True]


@pytest.mark.parametrize("seed", range(3))
def test_an_instruction_is_followed_through_a_pass_that_renames_everything(seed, tmp_path):
    text = random_schedule(seed, 60).to_text()
    content = hlotool.view(write_passes(tmp_path, {"a": text, "b": re.sub(r"\bv(\d+)", r"w\1", text)})).to_json()
    listing = content["modules"][0]["listing"]
    root = listing["computations"][0]["root"]
    way = content["stages"][1]["transition"]
    assert sorted(way["forward"]) == list(range(len(listing["name"]))) and way["forward"][root] == root
    for old, new in enumerate(way["forward"]):
        assert [way["forward"][each] for each in listing["operands"][old]] == listing["operands"][new]


def test_a_partitioned_argument_has_its_whole_shape_and_the_axes_that_cut_it():
    shown = parts(SHARDED)
    pictures = shown["costs"]["pictures"]
    (picture,) = pictures["values"][pictures["positions"][shown["listing"]["name"].index("param.1")]]
    assert picture["caption"] == (
        "f32[64,128] is cut along dimension 0 in 4 over fsdp and dimension 1 in 2 over tp. "
        "Each device holds f32[16,64]."
    )
    assert [[devices for devices, _ in row] for row in picture["rows"]] == [
        ["0", "1"],
        ["2", "3"],
        ["4", "5"],
        ["6", "7"],
    ]


@pytest.mark.parametrize("file", sorted(TESTDATA.glob("verify/*.hlo")), ids=lambda file: file.stem)
def test_a_module_with_errors_has_a_page_with_all_of_its_findings(file):
    readable = [each.read() for each in hlotool.Dump(file).stages]
    for module in (each for each in readable if isinstance(each, hlotool.Module)):
        assert parts(module)["findings"]["count"] >= len(hlotool.verify(module))


def test_the_script_holds_every_module():
    joined = script()
    for file in (ROOT / "passes/view/static").glob("*.js"):
        assert file.read_text().partition("\n")[0] in joined, file.name


def test_the_command_writes_the_page_and_spares_its_input(cli, tmp_path):
    (tmp_path / "net.hlo").write_text(layered(2))
    assert cli("view", tmp_path / "net.hlo", "-o", tmp_path / "net.html").exit_code == 0
    assert (tmp_path / "net.html").read_text() == hlotool.view(tmp_path / "net.hlo").html
    assert cli("view", tmp_path / "net.hlo", "-o", tmp_path / "net.hlo").exit_code == 2
    assert (tmp_path / "net.hlo").read_text() == layered(2)


def test_a_large_module_without_a_schedule_is_linted_and_costed_but_has_a_memory_chart_only_on_request():
    lines = [f"v{number + 1} = f32[8] negate(v{number})" for number in range(2100)]
    module = hlotool.parse("\n".join(["v0 = f32[8] parameter(0)", *lines]))
    shown, (asked,) = parts(module), hlotool.view(module, estimate_memory=True).to_json()["modules"]
    assert shown["memory"]["chart"] is None and "--estimate-memory" in str(shown["memory"]) and asked["memory"]["chart"]
    assert "None, by verify and lint." in str(shown["findings"]) and "Kernels" in str(shown["costs"]["blocks"])


def test_the_first_pass_of_a_dump_has_a_name():
    (history,) = hlotool.Dump(TESTDATA / "examples/forecast_dump").histories
    assert [history.pass_of(index) for index in (1, 2)] == ["pipeline-start", "algsimp"]
