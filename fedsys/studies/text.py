"""Tables for the terminal and the log."""

import sys
from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fedsys.system.terminal import printable


def format_table(rows: Iterable[Sequence[str]], justify: Literal["left", "right"] = "left") -> str:
    """`justify` is for all columns but the first. No cell is cut, wrapped or taken for markup."""
    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    others = (Column(justify=justify) for _ in cells[0][1:])
    table = Table.grid(Column(), *others, padding=(0, 3))
    for row in cells:
        table.add_row(*row)
    lines = Console(width=sys.maxsize, height=1).render_lines(table, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)
