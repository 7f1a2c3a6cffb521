"""One HTML page on whether speculation pays, for Allure to carry beside the tests."""

import base64
from html import escape

from specconform._report import advice, names, plots, tables
from specconform._report.speeds import fields
from specconform._report.whole import WholeRun

_STYLE = (
    "body{font:14px sans-serif;background:#fff;color:#222}table{border-collapse:collapse;margin:1em 0}"
    "td,th{border-bottom:1px solid #ddd;padding:.3em .8em;text-align:left;white-space:nowrap}"
)


def build(run: WholeRun) -> str | None:
    timed = [field for field in fields(run) if field.loads]
    if not timed:
        return None
    parts = [f"<meta charset=utf-8><style>{_STYLE}</style><h2>Advice</h2><ul>"]
    parts += [*(f"<li>{escape(line)}</li>" for line in advice.lines(run)), "</ul>"]
    parts += map(_table, (*tables.speedups(run), *tables.drafters_against_quants(run)))
    for field in timed:
        png = base64.b64encode(plots.speedups(field)).decode()
        parts.append(f'<h2>{escape(field.group)}</h2><img alt="speed-up" src="data:image/png;base64,{png}">')
        for each in field.contenders:
            columns = [result.figures for result in each.speeds.values()]
            rows = [
                [names.figure_label(name), *(names.figure_text(name, column.get(name, "-")) for column in columns)]
                for name in tables.SERVING
            ]
            parts += [_table(tables.Grid([each.name, *(names.load_text(*load) for load in each.speeds)], rows))]
    return "\n".join(parts)


def _table(grid: tables.Grid) -> str:
    rows = [("th", grid.header), *(("td", row) for row in grid.rows)]
    cells = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
