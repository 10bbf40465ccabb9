"""`hlotool.measure`: the measured time in a profile, also where its module is missing."""

from hlotool.formats.dump import Choice, Dump
from hlotool.formats.files import Path
from hlotool.ir.errors import HloError, InputError
from hlotool.passes.profile.report import Measured
from hlotool.passes.stats import stats


def measure(path: Path | Dump, module: Choice = None, *, gpu: str | None = None) -> Measured:
    """Where the time of a module goes. By default it is the one that took the most.

    `gpu` names the device for the roofline, in place of what the profile says of it.
    """
    dump = path if isinstance(path, Dump) else Dump(path)
    if not dump.recording:
        raise InputError(f"{dump.path} is no profile and holds none; jax.profiler.trace(DIR) writes one")
    found = measure_without_module(dump, module) or stats(dump, pick=module).measure(gpu)
    if not found:
        raise InputError(f"{module} is a stage from before the end of compilation, of which a profile tells nothing")
    return found


def measure_without_module(dump: Dump, module: Choice = None) -> Measured | None:
    """What a profile's events tell alone. None if there is no profile, or it has the module."""
    timed = dump.timed(module)
    if not (dump.recording and timed and timed.programs):
        return None
    if timed.stage:
        if not isinstance(outcome := timed.stage.read(), HloError):
            return None
        dump.recording.damage.append(f"cannot read the module {timed.name}: {outcome.diagnostics[0].message}")
    from hlotool.passes.profile.measuring import measured_time

    return measured_time(dump.recording, timed._replace(stage=None), {}, None)
