"""Text for the terminal: tables, and the progress that a run reports to the `fedsys` logger."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

log = logging.getLogger("fedsys")


@contextmanager
def show_progress(stream: TextIO | None = None) -> Iterator[None]:
    """Print the log, unless the caller has given it a handler or a level of their own."""
    level = log.level
    propagate = log.propagate
    handler = logging.StreamHandler(stream or sys.stdout)
    if not log.handlers:
        log.addHandler(handler)
        log.propagate = False
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def printable(text: str) -> str:
    """The text, with escapes for line breaks, control codes and bytes that are no characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_table(rows: Iterable[Sequence[str]], justify: Literal["left", "right"] = "left") -> str:
    """`justify` is for all columns but the first. No cell is cut, wrapped or taken for markup."""
    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    others = (Column(justify=justify) for _ in cells[0][1:])
    table = Table.grid(Column(), *others, padding=(0, 3))
    for row in cells:
        table.add_row(*row)
    lines = Console(width=sys.maxsize, height=1).render_lines(table, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)
