"""The viewer's page in Chromium, from a file and in a notebook's frame."""

import os
import re
import shutil
import subprocess
import sys
from urllib.parse import parse_qs, urlparse

import pytest
from paths import ROOT, TESTDATA
from playwright.sync_api import expect, sync_playwright
from profiles import Job
from view_modules import history, layered, wide, write_passes

import hlotool
from hlotool.ir.wording import in_units
from hlotool.passes.stats.roofline import in_time

LAYERS = 1600
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CAVEATS, SHARDED = TESTDATA / "view/caveats.hlo", TESTDATA / "view/sharded"
LONG_PASS = list(history())[2]
expect.set_options(timeout=20_000)


class Reader:
    """Someone in front of the page. `frame` is the page itself, or the frame that a notebook shows it in."""

    def __init__(self, page, frame):
        self.page, self.frame = page, frame

    def __call__(self, selector, text=None):
        return self.frame.locator(selector, has_text=text)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def find(self, query):
        self.press("/")
        self("#search").fill(query)
        self.press("Enter", "Escape")

    def fact(self, title):
        return self(".current .facts tr").filter(has=self.frame.get_by_text(title, exact=True)).locator("td")

    def is_at(self, name):
        expect(self("#selection")).to_contain_text(f"%{name} ")

    def back(self):
        self.frame.evaluate("history.back()")

    @property
    def address(self):
        return {key: values[0] for key, values in parse_qs(urlparse(self.frame.url).fragment).items()}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the viewer's tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a text, a path or a written page. The test fails if it throws, or asks for anything else."""
    context, problems = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def opened(source, address="", in_notebook=False):
        file = source
        if isinstance(source, str) or source.suffix != ".html":
            made = hlotool.view(hlotool.parse(source) if isinstance(source, str) else source)
            file = tmp_path / "page.html"
            file.write_text(made._repr_html_() if in_notebook else made.html, encoding="utf-8-sig")
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or problems.append(request.url))
        page.goto(file.as_uri() + address)
        reader = Reader(page, page.frames[-1])
        expect(reader("body")).not_to_have_attribute("aria-busy", "true")
        if in_notebook:
            reader("#summary").click()
        return reader

    yield opened
    context.close()
    assert problems == []


@pytest.fixture(params=[False, True], ids=["file", "notebook"])
def show_anywhere(request, show):
    return lambda source: show(source, in_notebook=request.param)


@pytest.fixture
def passes(tmp_path):
    return write_passes(tmp_path / "dump", history())


@pytest.fixture(scope="module")
def jax_page(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("folder")
    flags = {"XLA_FLAGS": f"--xla_dump_to={home / 'dump'}", "JAX_PLATFORMS": "cpu"}
    program = TESTDATA / "examples/forecast.py"
    subprocess.run([sys.executable, program], env=os.environ | flags, check=True, capture_output=True)
    hlotool.view(home / "dump").save(home / "page.html")
    return home / "page.html"


# The overview


def test_it_opens_on_the_layers_and_leads_down_to_an_instruction_and_back(show_anywhere):
    reader = show_anywhere(layered(5))
    expect(reader("#text")).to_be_hidden()
    reader(".box", "block_* \N{MULTIPLICATION SIGN} 5").click(position={"x": 9, "y": 9})
    reader(".box", "dot").click()
    expect(reader("#members tbody tr")).to_have_count(5)
    reader("#members a", "%dot.3").click()
    reader.is_at("dot.3")
    expect(reader(".row.selected")).to_be_in_viewport()
    reader.back()
    expect(reader("#crumbs")).to_be_visible()
    reader("#crumbs a").first.click()
    reader.find("name:dot.4")
    reader.fact("In the overview").get_by_role("link").click()
    expect(reader("#crumbs")).to_contain_text(re.compile("block_.*dot"))


def test_areas_follow_the_chosen_measure(show):
    reader = show(layered(2), "#box=block_0")
    reader(".choice a", "flops").click()
    expect(reader(".legend")).to_contain_text("Flops")
    dot, fusion = (reader(".box", name).bounding_box() for name in ("dot", "fusion"))
    costs = {each.inst.name: each.arithmetic.flops for each in hlotool.stats(hlotool.parse(layered(2))).kernels}
    ratio = dot["width"] * dot["height"] / (fusion["width"] * fusion["height"])
    assert ratio == pytest.approx(costs["dot.0"] / costs["fusion.0"], rel=0.02)


def test_a_dump_of_jax_opens_on_the_last_stage_of_its_main_module(show, jax_page):
    reader = show(jax_page)
    expect(reader("#stage")).to_contain_text("train_step")
    expect(reader("#pass")).to_contain_text("after_optimizations")
    expect(reader(".box").first).to_contain_text("forecast.py:")
    reader("#members td a").first.click()
    for title, text in {"Layout": "major to minor", "Cost": "flop", "Python stack": "forecast.py:"}.items():
        expect(reader.fact(title)).to_contain_text(text)
    reader.find("dot")
    expect(reader.fact("Not fused")).to_contain_text("→")
    reader.press("4")
    expect(reader("#diff")).to_contain_text("Regrouped fusions")


def test_a_module_of_4_mb_draws_only_what_is_on_screen(show):
    text = layered(LAYERS)
    assert len(text) > 4_000_000
    reader = show(text)
    expect(reader(".box").first).to_contain_text("1,600")
    reader.find("name:fusion.1234")
    reader.is_at("fusion.1234")
    expect(reader.fact("Not fused")).to_contain_text("hlotool fuse")
    reader("#text").evaluate("box => box.scrollTop = 0")
    expect(reader(".row").first).to_contain_text("HloModule")
    assert reader(".row").count() < 300


def test_the_overview_has_the_findings_of_lint_and_leads_to_their_place(show, tmp_path):
    text = """HloModule step, is_scheduled=true
    ENTRY main {
      w = f32[8192,8192] parameter(0), metadata={op_name="params['w']"}
      loss = f32[] parameter(1)
      twice = f32[8192,8192] add(w, w), metadata={source_file="model.py" source_line=3}
      new = f32[8192,8192] add(w, twice), metadata={source_file="model.py" source_line=4}
      ROOT both = (f32[8192,8192], f32[]) tuple(new, loss)
    }"""
    (finding,) = hlotool.lint(hlotool.parse(text))
    reader = show(text)
    expect(reader("#top-findings")).to_contain_text(f"[missing-donation] {finding.message}")
    reader("#top-findings a").first.click()
    reader.is_at("w")
    expect(reader.fact("Findings")).to_contain_text(finding.message)
    for number in (1, 2):
        resized = text.replace("8192", str(number)).replace("step", "jit_step")
        (tmp_path / f"module_000{number}.jit_step.before_optimizations.txt").write_text(resized)
    expect(show(tmp_path)("#top-findings")).to_contain_text("[recompiled] jit_step was compiled 2 times")


def test_a_profile_sizes_and_colours_by_measured_time_and_has_a_timeline(show_anywhere, tmp_path):
    job = Job("GPU")
    (tmp_path / "host.xplane.pb").write_bytes(job.xspace())
    reader = show_anywhere(tmp_path / "host.xplane.pb")
    expect(reader("#headline")).to_contain_text("the mean of 4 runs on 4 devices")
    expect(reader("#members tbody tr").first).to_contain_text(in_time(job.seconds["product"] / 16))
    expect(reader(".box.heat3", "dot")).to_be_visible()
    expect(reader(".lane")).to_have_count(4)
    products = reader(".lane").first.locator("a[title^=product]")
    expect(products).to_have_count(3)
    first, second, _ = sorted((each.bounding_box() for each in products.all()), key=lambda box: box["x"])
    assert (second["x"] - first["x"]) / first["width"] == pytest.approx(517 / 400, rel=0.08)
    products.first.click()
    expect(reader.fact("Measured")).to_contain_text("in a step")


# It must not mislead


@pytest.mark.parametrize("source", [CAVEATS, SHARDED / "module_0001.jit_step.before_optimizations.txt"])
def test_the_sentences_of_stats_stand_with_its_figures(show, cli, source):
    said = [line for line in cli("stats", source).stdout.splitlines() if line.endswith(".") and "stage" not in line]
    assert len(said) >= (6 if source == CAVEATS else 3)
    reader = show(source)
    for line in said:
        expect(reader("#headline")).to_contain_text(line)
        reader.press("2" if re.match("Memory|This is an estimate", line) else "3")
        expect(reader(".panel.current")).to_contain_text(line)


def test_kernels_rank_as_in_stats(show):
    reader = show(CAVEATS, "#tab=Costs")
    ranked = [f"%{each.kernel.inst.name}" for each in hlotool.stats(hlotool.load(CAVEATS)).roofline.kernels]
    expect(reader(".current table").first.locator("a")).to_have_text(ranked)


def test_bytes_are_worded_as_in_python(show):
    sizes = [0, 1023, 1024, 1280, 1792, 2**20 - 1, 2**20, 5 * 2**30 + 7, 2**62]
    units = (ROOT / "passes/view/static/units.js").read_text().replace("export ", "")
    worded = show(layered(1)).frame.evaluate(
        f"sizes => {{ {units}; return sizes.map(inBytes); }}", list(map(float, sizes))
    )
    assert worded == list(map(in_units, sizes))


def test_a_diff_stays_while_its_links_are_followed(show_anywhere, passes):
    reader = show_anywhere(passes)
    reader.press("[", "[", "4")
    expect(reader("#diff")).to_contain_text("tanh → sine")
    reader.fact("before").get_by_role("link").click()
    expect(reader("#pass b")).to_have_text("idle")
    expect(reader(".row.selected")).to_contain_text("f1.out = f32[8,64]{1,0} tanh")
    expect(reader("#diff")).to_contain_text("tanh → sine")


def test_a_diff_leads_to_all_changes_and_shows_where_long_values_differ(show, tmp_path):
    def text(order, tile):
        config = '{"padding":"' + "x" * 400 + f'","tile":{tile}}}'
        inputs = [f"p{n} = f32[] parameter({n})" for n in range(24)]
        call = f'c = f32[] custom-call({", ".join(f"p{n}" for n in order)}), custom_call_target="k"'
        call += f", backend_config={config}"
        return "HloModule net\nENTRY main {\n" + "\n".join([*inputs, call]) + "\n}"

    reader = show(
        write_passes(tmp_path / "dump", {"a": text(range(24), 16), "b": text(range(23, -1, -1), 32)}), "#tab=Diff"
    )
    reader("#diff button", "All 25").click()
    expect(reader("#diff")).to_contain_text(re.compile(r"tile.*16.*→.*32.*operand 23"))


def test_the_last_choice_of_a_stage_wins(show, passes):
    reader = show(passes)
    reader.frame.evaluate("""() => {
        const json = Response.prototype.json, held = [];
        Response.prototype.json = function () {
            return new Promise((go) => held.push(go)).then(() => json.call(this));
        };
        window.release = async () => { Response.prototype.json = json; held.forEach((go) => go()); };
    }""")
    reader("#ticks a").first.click()
    expect(reader("#loading")).to_be_visible()
    reader("#ticks a").last.click()
    expect(reader("#loading")).to_be_hidden()
    shown = reader("#summary").inner_text()
    reader.frame.evaluate("release().then(() => new Promise((done) => setTimeout(done, 300)))")
    assert (reader("#summary").inner_text(), reader("#pass b").inner_text(), reader.address["stage"]) == (
        shown,
        "dce",
        "4",
    )


def test_a_shared_buffer_is_named_after_what_it_holds_at_the_step(show):
    text = """HloModule m, is_scheduled=true
    ENTRY main {
      x = f32[256] parameter(0)
      i = s32[] parameter(1)
      one = f32[1] parameter(2)
      guest = f32[256] negate(x)
      first = f32[512] concatenate(guest, x), dimensions={0}
      second = f32[512] dynamic-update-slice(first, one, i)
      third = f32[512] dynamic-update-slice(second, one, i)
      result = f32[256] slice(third), slice={[0:256]}
    }"""
    reader = show(text, "#tab=Memory&step=5")
    buffers = reader(".current table").last
    expect(buffers.locator("tbody tr").first).to_contain_text("%second")
    for _ in range(2):
        reader(".current a", "earlier").click()
    expect(buffers.locator("tr", has_text="%guest")).to_contain_text("inside %result")


def test_names_that_recur_lead_to_the_right_one(show):
    reader = show(CAVEATS, "#at=round/error")
    reader(".row.selected a", "%add").last.click()
    reader.is_at("sum")
    reader.back()
    reader(".row.selected a", "%add").first.click()
    expect(reader("#selection")).to_have_text("%add custom-call in %round")
    steps = hlotool.stats(hlotool.load(CAVEATS)).plan.steps
    step = next(at for at, inst in enumerate(steps) if inst.opcode == "custom-call")
    reader = show(CAVEATS, f"#tab=Memory&step={step}")
    reader("#live a").click()
    expect(reader(".row.selected")).to_contain_text("my_kernel")


def test_every_operand_is_listed_with_its_index(show):
    reader = show(wide(979), "#at=main/twice")
    expect(reader.fact("Operands")).to_contain_text("0: %x parameter1: %x parameter")
    reader.press("l")
    reader.fact("Operands").get_by_text("All 979").click()
    expect(reader.fact("Operands")).to_contain_text("978: %twice")


def match_is_in_view(reader):
    return reader.frame.wait_for_function("""() => {
        const pane = document.getElementById("text").getBoundingClientRect();
        return [...CSS.highlights.get("match")].map((range) => range.getBoundingClientRect())
            .some((box) => box.width && box.left >= pane.left && box.right <= pane.right && box.top >= pane.top);
    }""")


def test_a_match_far_to_the_right_comes_into_view_and_so_does_a_definition(show_anywhere):
    reader = show_anywhere(wide(400))
    for query, name in [("103999", "table"), ("needle", "twice")]:
        reader.find(query)
        reader.is_at(name)
        assert match_is_in_view(reader)
    reader.find("%twice)")
    reader(".row.selected a", "%twice").click()
    expect(reader(".row.selected .definition", "%twice")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("all-reduce", "3 instructions"),
        ("net.py:7", "3 instructions"),
        ("shape:f32[64,64]", "1 instruction"),
        ("name:fusion.", "3 instructions"),
        ("scope:block_2", "18 instructions"),
        ("channel_id=2", "1 line"),
    ],
)
def test_search_by_field(show, query, count):
    reader = show(layered(3).replace("negate(x.3)", 'negate(x.3), metadata={op_name="all-reduce" source_file="a.py"}'))
    reader.find(query)
    expect(reader("#matches")).to_have_text(f"1 of {count}")


def test_what_is_missing_or_damaged_is_said(show, tmp_path):
    folder = write_passes(tmp_path / "dump", {"a": layered(3), "b": layered(3)[:900], "c": "", "d": layered(2)})
    reader = show(folder, "#at=main/nothing")
    expect(reader("#notice")).to_contain_text("There is no instruction main/nothing")
    expect(reader(".row.selected")).to_have_count(0)
    for name in "cb":
        reader.press("[")
        expect(reader("#notice")).to_contain_text(f"after_{name}.before_next.txt")
    reader.press("[")
    expect(reader("#text")).to_be_visible()


# It must keep the reader's place


def test_a_reload_shows_the_same_view(show):
    reader = show(layered(40), "#at=main/fusion.30")
    reader.press("o", "j", "j", "t", "+", "w")
    expect(reader("#wrap")).to_have_attribute("aria-pressed", "true")
    reader.page.reload()
    expect(reader(".row.selected.opened")).to_contain_text("f30.1 =")
    expect(reader(".row", "fusion.30 =")).to_be_in_viewport()
    expect(reader("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    expect(reader(".controls", "Radius 3")).to_be_visible()


def test_back_undoes_a_link_and_single_steps_leave_no_history(show_anywhere):
    reader = show_anywhere(layered(30))
    reader.press("1")
    reader(".row.selected a:not(.definition)").click()
    reader.is_at("x.30")
    reader.press(*"k" * 60)
    reader.is_at("x.10")
    reader.back()
    reader.is_at("out")


def test_each_tab_stays_as_it_was_left(show_anywhere):
    reader = show_anywhere(layered(30))
    reader.press("2")
    reader("#memory").click(position={"x": 200, "y": 50})
    expect(reader("#live")).to_contain_text(re.compile(r"at step [23]\d,"))
    moment = reader("#live").inner_text()
    reader.press("3")
    reader(".current button", "All").first.click()
    reader(".panel.current").evaluate("panel => panel.scrollTop = 500")
    reader.press("2")
    expect(reader("#live")).to_be_in_viewport()
    assert reader("#live").inner_text() == moment
    reader.press("3")
    expect(reader(".panel.current")).to_have_js_property("scrollTop", 500)


def test_keys_work_after_any_click_and_not_behind_the_help(show_anywhere, passes):
    reader = show_anywhere(passes)
    reader.press("1")
    reader(".node.beside").click()
    reader.press("ArrowUp")
    reader.is_at("dot.2")
    reader("#stage").click()
    reader("#picker a", "rename").click()
    reader.press("[")
    expect(reader("#pass b")).to_have_text(LONG_PASS)
    reader.press("?", "j", "2", "Escape", "k")
    reader.is_at("x.2")
    expect(reader("#selection")).to_be_visible()


def test_copying_gives_the_text_and_a_selection_survives_scrolling(show):
    text = layered(40)
    reader = show(text, "#tab=Instruction&line=9")
    reader.frame.evaluate("""() => {
        const row = (line) => document.querySelector(`[data-line="${line}"] .code`);
        getSelection().setBaseAndExtent(row(9), 0, row(12), row(12).childNodes.length);
        addEventListener("copy", (event) => (window.copied = event.clipboardData.getData("text/plain")));
    }""")
    reader("#text").evaluate("box => box.scrollTop = box.scrollHeight")
    expect(reader(".row", "ROOT out")).to_be_visible()
    reader.press("Control+c")
    assert reader.frame.evaluate("window.copied") == "\n".join(text.split("\n")[8:12])


def test_a_finding_leads_to_its_line_and_has_its_notes(show):
    text = layered(30).replace("is_scheduled=true", "input_output_alias={ {}: (7, {}, may-alias) }")
    text = text.replace("dot.1 = f32[8,64]", "dot.1 = f32[8,65]")
    found = hlotool.verify(hlotool.parse(text))
    assert any(each.notes for each in found)
    reader = show(text, "#tab=Findings")
    for message in (each.message for one in found for each in (one, *one.notes)):
        expect(reader(".panel.current")).to_contain_text(message)
    reader(".current a", re.compile("^HLO line 1$")).first.click()
    expect(reader(".row.selected.faulty", "HloModule")).to_be_in_viewport()
    reader.press("1")
    expect(reader.fact("Findings")).to_contain_text("alias")


# It must not hide what is needed


def test_direct_neighbours_are_in_view_and_the_graph_moves(show):
    inputs = [f"p{n} = f32[] parameter({n})\nq{n} = f32[] negate(p{n})" for n in range(7)]
    call = f'c = f32[] custom-call({", ".join(f"q{n}" for n in range(7))}), custom_call_target="k"'
    users = [f"u{n} = f32[] negate(c)" for n in range(7)]
    reader = show("\n".join(["HloModule m\nENTRY main {", *inputs, call, *users, "}"]), "#at=main/c")

    def in_view():
        frame = reader("#graph").bounding_box()
        boxes = [node.bounding_box() for node in reader(".node").all()]
        return sum(
            all(0 <= box[at] - frame[at] <= frame[size] - box[size] for at, size in (("x", "width"), ("y", "height")))
            for box in boxes
        )

    assert in_view() == 15
    reader("button", "Fit").click()
    assert in_view() == 22
    reader(".node.selected").hover()
    reader.page.mouse.down()
    reader.page.mouse.move(1270, 300, steps=3)
    reader.page.mouse.up()
    assert in_view() < 22
    reader.press("-", "-")
    expect(reader(".node")).to_have_count(1)


def test_a_loop_has_labelled_parts_and_keys_lead_out_of_it(show):
    reader = show(CAVEATS, "#at=main/loop")
    expect(reader.fact("Loop")).to_have_text("trips unknown")
    expect(reader.fact("Calls")).to_have_text("condition: %testbody: %round")
    reader(".row.selected .toggle").click()
    expect(reader(".row.label")).to_have_text(["condition: %test", "body: %round"])
    reader.press("j", "j", "u")
    reader.is_at("loop")
    reader.press("j", "h")
    reader.is_at("start")


def test_metadata_and_long_shapes_are_folded_and_the_text_wraps_and_widens(show):
    reader = show(layered(1), "#at=main/dot.0")
    expect(reader(".row.selected")).not_to_contain_text("source_line", use_inner_text=True)
    reader.press("m", "w")
    expect(reader(".wrapped .row.selected")).to_contain_text("source_line", use_inner_text=True)
    assert reader("#text").evaluate("box => box.scrollWidth <= box.clientWidth")
    reader("#splitter").drag_to(reader("#keys"))
    reader.frame.wait_for_function("() => document.getElementById('text').clientWidth > 1000")
    expect(show(wide(4000), "#at=main/all")(".row.selected .opcode")).to_be_in_viewport()


def test_memory_has_axes_and_totals(show):
    reader = show(layered(3), "#tab=Memory")
    expect(reader("#memory")).to_contain_text(re.compile("KiB.*step of the schedule"))
    expect(reader("#totals tbody tr").first).to_contain_text(f"argument{in_units(4 * (8 * 64 + 64 * 64))}2")
    for stack, group in (("scope", "block_*"), ("line", "net.py:7")):
        reader(".current .choice a", stack).click()
        expect(reader("#totals")).to_contain_text(group)


def test_all_groups_can_be_listed(show):
    text = layered(1).replace("num_partitions=4", "num_partitions=128").replace("{{0,1},{2,3}}", "[64,2]<=[128]")
    reader = show(re.sub(", sharding={.*}", "", text), "#at=main/x.1")
    reader.fact("Groups").get_by_text("All 64").click()
    expect(reader.fact("Groups")).to_contain_text("group 63: devices 126, 127")


def test_a_collective_is_drawn_before_and_after(show):
    reader = show(SHARDED, "#at=main_spmd/gathered")
    expect(reader.fact("Why")).to_have_text("params['w']: weight gathered over fsdp (4)")
    before, after = reader("figure").all()
    expect(before.locator(".tile")).to_have_text(list("01234567"))
    expect(before.locator(".down")).to_contain_text("fsdp")
    expect(after.locator(".tile")).to_have_text(["0, 2, 4, 6", "1, 3, 5, 7"])


def test_the_strip_and_the_list_mark_the_passes_that_changed_nothing(show, passes):
    reader = show(passes)
    expect(reader("#ticks a")).to_have_class(["", "", "changed", "changed", "changed"])
    reader.press("s")
    expect(reader("#picker .unchanged", "idle")).to_contain_text("changed nothing")
    expect(reader("#picker a", LONG_PASS)).to_be_in_viewport(ratio=1)


def test_an_instruction_is_followed_through_the_passes(show_anywhere, passes):
    reader = show_anywhere(passes)
    reader.find("name:wave")
    expect(reader.fact("Through the passes")).to_have_text("rename: %fusion.1 became %wave")
    reader.press("{", "{")
    reader.is_at("fusion.1")
    reader.find("negate")
    expect(reader.fact("Through the passes")).to_contain_text("dce: removed")
    reader.press("]", "]")
    expect(reader("#notice")).to_have_text("%out is not in this stage. dce: removed.")
    reader.press("[")
    reader.is_at("out")


def test_light_and_dark(show):
    reader = show(layered(1))
    reader.page.emulate_media(color_scheme="dark")
    expect(reader("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    reader.press("t")
    expect(reader("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_text_from_a_module_stays_text(show, tmp_path):
    markup = "</script><img src=x onerror=document.title=1><!-- $style"
    (tmp_path / "<b>dump").mkdir()
    (tmp_path / "<b>dump/<u>net.hlo").write_text(layered(1).replace("jit(net)", markup).replace("/home/me", markup))
    reader = show(tmp_path / "<b>dump", "#at=main/dot.0")
    expect(reader.fact("Op name")).to_contain_text(markup)
    reader.press(*"23450")
    expect(reader(".box").first).to_be_visible()
    assert reader("img, u").count() == 0 and reader.page.title() == "<b>dump - hlotool"


def test_the_text_beside_the_memory_chart_follows_its_cursor(show):
    reader = show(layered(3), "#tab=Memory&step=0")
    for _ in range(2):
        name = reader("#live a").inner_text()
        expect(reader("#text .selected")).to_contain_text(f"{name.lstrip('%')} =")
        reader(".current .controls a", "later").click()
        expect(reader("#live a")).not_to_have_text(name)


def test_all_tiles_of_a_long_row_are_in_view_and_equally_wide(show):
    text = "HloModule m, num_partitions=16\nENTRY main { x = f32[8,4] parameter(0)\n ROOT y = f32[8,64] all-gather(x), "
    text += "dimensions={1}, replica_groups=[1,16]<=[16], channel_id=1, use_global_device_ids=true }"
    row = show(text, "#at=main/y")("figure .tiles").first
    expect(row.locator(".tile")).to_have_count(16)
    assert row.evaluate("row => row.scrollWidth <= row.clientWidth")
    assert len({round(tile.bounding_box()["width"]) for tile in row.locator(".tile").all()}) == 1
