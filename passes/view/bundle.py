"""The static files as parts of one page. JavaScript modules are joined into one, so there is no build step."""

import re
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def script() -> str:
    """Each module after those that it imports. They then share one scope, where a name declared twice is an error."""
    imports: dict[str, list[str]] = {}
    pending = ["main.js"]
    for name in pending:
        if name not in imports:
            imports[name] = _IMPORT.findall(static(name))
            pending += imports[name]
    ordered = TopologicalSorter(imports).static_order()
    return "\n".join(_EXPORT.sub("", _IMPORT.sub("", static(name))) for name in ordered)
