"""The faults that hlotool can test for by itself."""

import re
from collections.abc import Callable, Hashable

from hlotool.interp.debug.comparison import SHADOW, Baseline, compare, two_backends
from hlotool.interp.debug.inspection import SEARCHES, first_origin
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import BACKENDS
from hlotool.interp.xla.child import ABORT
from hlotool.ir.errors import HloError, InputError

_SOURCE_LINE = re.compile(r"\w+\.(?:cc|cpp|h):\d+")

# None if a job does not show the fault. Otherwise what must stay the same, so that no other fault takes its place.
Symptom = Callable[[Job], Hashable | None]


def symptom_for(fault: str, backend: str, rtol: float | None, atol: float | None) -> Symptom:
    def nan_origin(job: Job) -> Hashable | None:
        if not (origin := first_origin(job, fault)):
            return None
        inst = origin.event.inst
        place = (inst.start if inst.source else inst.name.partition(".")[0]) if origin.was_made else None
        return origin.was_made, inst.opcode, place

    def backends_differ(job: Job) -> Hashable | None:
        reference, tested = two_backends(backend, fault)
        try:
            report = Baseline(job, reference, reference, rtol, atol).compare_backend(tested, search=False)
        except HloError as error:
            if (first := error.diagnostics[0]).rule != ABORT:
                raise
            # Sizes and names change as the module shrinks. The place in XLA's source does not.
            said = " ".join([first.message, *(note.message for note in first.notes[:1])])
            return tuple(_SOURCE_LINE.findall(said)[:1]) or first.message
        return None if report.agrees else True

    def loses_precision(job: Job) -> Hashable | None:
        arguments = job.arguments if len(job.arguments) > 1 else job.arguments[0]
        report = compare(
            job.placement, SHADOW, arguments, rtol=rtol, atol=atol, timeout=job.timeout, infeed=job.infeeds
        )
        return True if report.warnings or not report.agrees else None

    if fault in SEARCHES:
        return nan_origin
    if fault == SHADOW:
        return loses_precision
    if fault in BACKENDS:
        two_backends(backend, fault)
        return backends_differ
    raise InputError(f"there is no fault {fault!r}; give a function, or one of {', '.join(SEARCHES)}, f64 or a backend")
