"""`run --emit-ptx`."""

import os

from hlotool.cli.output import say
from hlotool.cli.running.session import Session
from hlotool.formats.writing import output_file
from hlotool.interp.runtime.ptx import to_ptx
from hlotool.ir.errors import InputError
from hlotool.ir.wording import counted


def emit_ptx(session: Session, folder: str) -> None:
    if not folder:
        raise InputError("--emit-ptx needs a folder, but got an empty name")
    placement = session.place(session.load(session.options.file))
    session.tell(placement.reason)
    files = to_ptx(placement)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    for name, text in files.items():
        with output_file(os.path.join(folder, name)) as file:
            file.write(text.encode())
    say(f"wrote {counted(len(files), 'kernel')} to {folder}" if files else "nothing in the module runs on the GPU")
