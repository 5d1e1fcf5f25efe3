"""Choosing boxes without knowing their coordinates: by dragging, or from a frame with a pixel grid."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.widgets import RectangleSelector
from torch import Tensor

from gazesim.data.annotations import Box

# A shorter drag is a click.
LEAST_DRAG_PIXELS = 2


def grid_figure(pixels: Tensor) -> Figure:
    """The frame [H, W, 3] under a labelled grid."""
    height, width = pixels.shape[:2]
    figure = Figure(figsize=(13, min(max(13 * height / width, 3), 13)), layout="constrained")
    panel = _show(figure, pixels, "A box is x,y,w,h: its top-left corner, width and height")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(20, steps=[1, 2, 5, 10], integer=True))
    panel.minorticks_on()
    panel.tick_params(which="both", top=True, right=True, labeltop=True, labelright=True)
    panel.grid(color="white", gapcolor="black", linestyle=(0, (4, 4)), linewidth=0.6, alpha=0.8)
    return figure


class BoxPicker:
    """Collects the `boxes` that are dragged on `figure`. Backspace takes one back, and Enter ends."""

    def __init__(self, figure: Figure, pixels: Tensor) -> None:
        self.boxes: list[Box] = []
        self.done = False
        self._panel = _show(
            figure, pixels, "Drag a box around each target, then press Enter. Backspace undoes."
        )
        self._outlines: list[Rectangle] = []
        least = {"minspanx": LEAST_DRAG_PIXELS, "minspany": LEAST_DRAG_PIXELS}
        self._selector = RectangleSelector(self._panel, self._add, **least)  # type: ignore[arg-type]
        figure.canvas.mpl_connect("key_press_event", self._press)

    def _add(self, *_: Any) -> None:
        left, right, top, bottom = (round(edge) for edge in self._selector.extents)
        if min(right - left, bottom - top) >= LEAST_DRAG_PIXELS:
            self.boxes.append((left, top, right - left, bottom - top))
            self._outlines.append(
                Rectangle((left, top), right - left, bottom - top, fill=False, color="lime")
            )
            self._panel.add_patch(self._outlines[-1])
            self._panel.figure.canvas.draw_idle()

    def _press(self, event: Any) -> None:
        self.done |= event.key == "enter"
        if event.key == "backspace" and self.boxes:
            self.boxes.pop()
            self._outlines.pop().remove()
            event.canvas.draw_idle()


def drag_boxes(pixels: Tensor) -> list[Box]:
    """The boxes that the user drags on the frame, or none where there is no display."""
    from matplotlib import pyplot  # Importing it looks for a display.

    figure = pyplot.figure("gazesim", figsize=(11, 7), layout="constrained")
    try:
        if figure.canvas.required_interactive_framework is None:
            return []
        picker = BoxPicker(figure, pixels)
        figure.show()
        while not picker.done and pyplot.fignum_exists(figure.number):
            figure.canvas.start_event_loop(0.1)
        return picker.boxes
    finally:
        pyplot.close(figure)


def _show(figure: Figure, pixels: Tensor, title: str) -> Axes:
    panel = figure.subplots()
    panel.imshow(pixels.numpy(), extent=(0, pixels.shape[1], pixels.shape[0], 0))
    panel.set(title=title, xlabel="x", ylabel="y")
    return panel
