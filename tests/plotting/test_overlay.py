import numpy as np
import torch
from matplotlib.backend_bases import KeyEvent, MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gazesim.data.tracks import TrackRow
from gazesim.data.video import VideoFrame
from gazesim.plotting.box_picker import BoxPicker
from gazesim.plotting.canvas import WARNING, colour_of
from gazesim.plotting.overlay import Overlay

BLACK = torch.zeros(240, 320, 3, dtype=torch.uint8)


def test_box_particles_fovea_trail_and_status_are_drawn_on_a_copy():
    overlay, frame = Overlay({}), VideoFrame(0, 0.0, BLACK)
    row = TrackRow(0, 0, 1, 200, 100, 50, 50, 0.9, 0, 215, 115)
    overlay.draw(frame, [row._replace(x=20)])
    picture = overlay.draw(frame, [row], np.array([[[240.0, 140.0]]]))
    assert tuple(picture[149, 210]) == colour_of(1)
    assert picture[140, 240].any() and picture[125, 100].any() and picture[85:99, 200:230].any()
    assert picture[115, 205].min() == 255
    assert tuple(overlay.draw(frame, [row._replace(lost=1)])[149, 210]) == WARNING
    assert not BLACK.any()


def test_dragging_gives_boxes_in_frame_pixels():
    canvas = FigureCanvasAgg(Figure())
    picker = BoxPicker(canvas.figure, BLACK)
    canvas.draw()

    def drag(start, end):
        for name, point in (("button_press", start), ("motion_notify", end), ("button_release", end)):
            place = canvas.figure.axes[0].transData.transform(point)
            canvas.callbacks.process(f"{name}_event", MouseEvent(f"{name}_event", canvas, *place, 1))

    def press(key):
        canvas.callbacks.process("key_press_event", KeyEvent("key_press_event", canvas, key))

    drag((129, 80), (193, 158))
    drag((5, 5), (50, 50))
    press("backspace")
    drag((300, 200), (250, 190))
    drag((20, 20), (20, 20))
    press("enter")
    assert (picker.boxes, picker.done) == ([(129, 80, 64, 78), (250, 190, 50, 10)], True)
