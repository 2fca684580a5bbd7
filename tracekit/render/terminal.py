"""Tables that fit the terminal."""

import shutil
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tracekit.render.cells import Grid, grid, harmless, is_text, omitted_text
from tracekit.render.document import Document
from tracekit.render.names import cut_middle, shorten
from tracekit.results import ResultTable

_WIDTH_WITHOUT_TERMINAL = 160
_GAP = 2
_NAME_SHARE = 0.35  # of the width: columns are hidden before a name gets less
_NARROWEST_TEXT = 12


def _natural_widths(cells: Grid) -> list[int]:
    """A label may wrap between its words."""
    widths = []
    for index, field in enumerate(cells.fields):
        texts = [*field.label.split(), *(row[index] for row in cells.rows)]
        widths.append(max(map(cell_len, texts), default=1))
    return widths


def _fit(cells: Grid, width: int) -> dict[int, int]:
    """The width of each column that is shown."""
    widths = dict(enumerate(_natural_widths(cells)))
    texts = [index for index in widths if is_text(cells.fields[index])]

    def needed(text_limit: int) -> int:
        limited = (min(w, text_limit) if index in texts else w for index, w in widths.items())
        return sum(limited) + _GAP * (len(widths) - 1)

    optional = [index for index in widths if cells.fields[index].priority]
    optional.sort(key=lambda index: cells.fields[index].priority)
    while optional and needed(int(width * _NAME_SHARE)) > width:
        del widths[optional.pop()]
    limit = next(
        (n for n in range(width, _NARROWEST_TEXT, -1) if needed(n) <= width), _NARROWEST_TEXT
    )
    return {index: min(w, limit) if index in texts else w for index, w in widths.items()}


def _print_table(console: Console, table: ResultTable, cells: Grid, width: int) -> None:
    widths = _fit(cells, width)
    layout = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, column_width in widths.items():
        field = cells.fields[index]
        label = Text(harmless(field.label))
        layout.add_column(label, justify="left" if is_text(field) else "right", width=column_width)
    cutters = [shorten if field.style == "name" else cut_middle for field in cells.fields]
    for row in cells.rows:
        layout.add_row(*(Text(cutters[i](row[i], w)) for i, w in widths.items()))
    # A table that cannot fit overflows: figures are never cut.
    console.width = max(width, sum(widths.values()) + _GAP * (len(widths) - 1))
    console.print(layout)
    console.width = width

    hidden = [field.name for index, field in enumerate(cells.fields) if index not in widths]
    remarks = [omitted_text(table), f"a wider terminal adds {', '.join(hidden)}" if hidden else ""]
    if any(remarks):
        console.print(Text(f"({'; '.join(filter(None, remarks))})", "dim"))


def _print_record(console: Console, cells: Grid) -> None:
    layout = Table.grid(padding=(0, _GAP))
    layout.add_column()
    layout.add_column(justify="right")
    for field, value in zip(cells.fields, cells.rows[0], strict=True):
        layout.add_row(Text(field.label), Text(value, "bold"))
    console.print(layout)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # for the command to handle, as in every other format


def write_terminal(document: Document, out: TextIO, width: int | None) -> None:
    width = width or shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
    console = _Console(file=out, width=width, force_jupyter=False)
    if document.title:
        console.print(Text(harmless(document.title), "bold"))
    for table in document.tables:
        if not (cells := grid(table)).fields:
            continue
        if document.title:
            console.print()
        if table.title:
            console.print(Text(table.title, "bold"))
        if table.is_record:
            _print_record(console, cells)
        else:
            _print_table(console, table, cells, width)
    if document.notes and document.title:
        console.print()
    for note in document.notes:
        console.print(Text.assemble(("note: ", "yellow"), harmless(note)))
