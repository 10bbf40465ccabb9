"""`--against`."""

from hlotool.cli.output import say, show_diagnostics, write_json, write_result
from hlotool.cli.running.session import Session
from hlotool.cli.tables import table
from hlotool.formats.files import display_name
from hlotool.interp.debug.comparison import SHADOW, compare
from hlotool.interp.debug.outputs import OutputComparison
from hlotool.interp.debug.precision import Loss
from hlotool.interp.runtime.program import BACKENDS
from hlotool.ir.errors import HloError

_RUNS = 18  # each side, its shadow in f64, the samples of its noise, and the searches


def run_against(session: Session, against: str) -> None:
    options = session.options
    second = None if against in (*BACKENDS, SHADOW) else session.load(against)
    prepared = session.prepare()
    names = display_name(options.file), display_name(against)
    placement = session.place(second) if second else None
    if placement and placement.reason not in ("", prepared.placement.reason):
        say(f"{names[1]}: {placement.reason}")
    with session.watched("comparing", _RUNS):
        report = compare(
            prepared.placement,
            placement or against,
            prepared.given_arguments,
            backend=options.backend,
            rtol=options.rtol,
            atol=options.atol,
            seed=options.seed,
            timeout=options.timeout,
            infeed=prepared.infeeds,
            threads=options.threads,
            trace=session.trace,
            names=names,
        )
    if options.form == "json":
        write_json(report.to_json())
    else:
        titles = ["output", "shape", ">absolute error", ">relative error", "verdict"]
        write_result(table(titles, list(map(_cells, report.outputs))))
        if report.losses:
            titles = ["loses precision", "opcode", "shape", ">adds", ">error", ">of operands", "from"]
            write_result("\n" + table(titles, list(map(_loss_cells, report.losses))))
    show_diagnostics(report.warnings)
    if not report.agrees:
        raise HloError(report.diagnostics)
    if not any(each.rounding for each in report.outputs):
        for line in (
            *report.notes,
            f"{report.tested} agrees with {report.reference}{' otherwise' * bool(report.warnings)}",
        ):
            say(line)


def _cells(row: OutputComparison) -> list[str]:
    errors = f"{row.absolute_error:.3g}", f"{row.relative_error:.3g}"
    return [row.output, row.shape, *errors, row.verdict]


def _loss_cells(loss: Loss) -> list[str]:
    source = loss.source
    line, magnifies = (
        source["user_line"] or source["python_line"],
        loss.magnifies and f"only magnifies %{loss.magnifies}",
    )
    errors = (f"{each:.2g}" for each in (loss.added_error, loss.error, loss.operand_error))
    return [
        f"%{loss.instruction}",
        source["opcode"],
        source["shape"],
        *errors,
        "; ".join(filter(None, (line, magnifies))),
    ]
