"""Modules and dump folders for the viewer's tests, with answers that are known from how they are made."""


def layered(layers, second_opcode="tanh"):
    """A scheduled module for four devices, with a product, a fusion and an all-reduce in each layer."""
    fusions, body = [], []
    for n in range(layers):

        def line(name, work, source_line, n=n):
            place = f'op_name="jit(net)/block_{n}/{name}" source_file="/home/me/net.py" source_line={source_line}'
            return f"  {name} = f32[8,64]{{1,0}} {work}, metadata={{{place}}}"

        chain = [line(f"f{n}.{i + 1}", f"add(f{n}.{i}, f{n}.0)", 8) for i in range(14)]
        root = line(f"f{n}.out", f"{second_opcode if n == 1 else 'tanh'}(f{n}.14)", 8)
        fusions += [f"fused.{n} {{", line(f"f{n}.0", "parameter(0)", 8), *chain, f"  ROOT{root}", "}"]
        groups = f"channel_id={n + 1}, replica_groups={{{{0,1}},{{2,3}}}}, use_global_device_ids=true"
        body += [
            line(f"dot.{n}", f"dot(x.{n}, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}", 7),
            line(f"fusion.{n}", f"fusion(dot.{n}), kind=kLoop, calls=fused.{n}", 8),
            line(f"x.{n + 1}", f"all-reduce(fusion.{n}), {groups}, to_apply=sum", 9),
        ]
    lines = [
        "HloModule net, is_scheduled=true, num_partitions=4",
        "sum {\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n  ROOT c = f32[] add(a, b)\n}",
        *fusions,
        "ENTRY main {",
        "  x.0 = f32[8,64]{1,0} parameter(0), sharding={devices=[2,1,2]<=[4] last_tile_dim_replicate}",
        "  w = f32[64,64]{0,1} parameter(1)",
        *body,
        f"  ROOT out = f32[8,64]{{1,0}} negate(x.{layers})\n}}\n",
    ]
    return "\n".join(lines)


def wide(count):
    """A tuple of `count` operands, all but the last the same, and a constant that is longer than a screen can show."""
    values = ", ".join(map(str, range(100_000, 104_000)))
    return f"""HloModule wide
ENTRY %main {{
  %x = f32[] parameter(0)
  %table = s32[4000] constant({{{values}}})
  %twice = f32[] add(%x, %x), frontend_attributes={{note="{"far " * 80}needle"}}
  ROOT %all = ({", ".join(["f32[]"] * count)}) tuple({"%x, " * (count - 1)}%twice)
}}
"""


def write_passes(folder, texts):
    """A dump of every pass. `texts` has the module after each pass, by the pass's name."""
    folder.mkdir(exist_ok=True)
    for number, (name, text) in enumerate(texts.items()):
        (folder / f"module_0000.net.{number:04}.main_pipeline.after_{name}.before_next.txt").write_text(text)
    return folder


def history():
    """The second pass changes nothing, and each later one does one thing to %fusion.1 or to %out."""
    first = layered(3)
    sine = layered(3, "sine")
    renamed = sine.replace("fusion.1", "wave")
    return {
        "import": first,
        "idle": first,
        "a_pass_with_a_name_that_is_much_longer_than_any_menu_is_wide": sine,
        "rename": renamed,
        "dce": renamed.replace("  ROOT out = f32[8,64]{1,0} negate(x.3)\n", "").replace("  x.3 =", "  ROOT x.3 ="),
    }
