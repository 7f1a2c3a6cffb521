"""The look that all plots share."""

import io
from typing import TYPE_CHECKING, Any

from specconform.checks._shared.reporting import Attachment

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SPECULATIVE_COLOUR, BASELINE_COLOUR, LIMIT_COLOUR, SECOND_BOOT_COLOUR = "#0072b2", "#8a8a8a", "#d55e00", "#56b4e9"
_LEGEND_STYLE: dict[str, Any] = {"fontsize": 8, "frameon": False, "borderpad": 0, "columnspacing": 1}


def new_figure(panels: int = 1) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.4, 3), dpi=100)
    figure.subplots_adjust(left=0.09, right=0.98, top=0.9, bottom=0.17, wspace=0.25)
    every = [figure.add_subplot(1, panels, number + 1) for number in range(panels)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, every


def as_png(figure: "Figure", columns: int = 4) -> bytes:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=columns, **_LEGEND_STYLE)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def attached(title: str, png: bytes) -> Attachment:
    return Attachment(title, png, "image/png", "png")
