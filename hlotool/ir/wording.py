"""Pieces of messages that all layers use."""

from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word."""
    import difflib

    close = difflib.get_close_matches(word, list(known)[-2000:], n=1, cutoff=0.7)
    return f"; did you mean `{close[0]}`?" if close else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_units(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024 or unit == "PiB":
            break
        size /= 1024
    return f"{size:,.0f} bytes" if unit == "bytes" else f"{size:,.1f} {unit}"


def in_thousands(number: int, unit: str = "") -> str:
    """Three digits and a decimal prefix, such as 950 or 1.25 MB."""
    value = float(min(number, 10**300))
    for prefix in ("", *"kMGTP"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}".rstrip()
        value /= 1000
    return f"{value:.3g} E{unit}"
