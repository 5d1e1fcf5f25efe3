"""What a run of `track` writes and prints once its tracks are whole."""

from dataclasses import astuple, fields
from pathlib import Path

from PIL import Image

from gazesim.cli.console import print_table
from gazesim.data.tracks import read_events, read_tracks
from gazesim.data.video import VideoFrame
from gazesim.files.tables import write_table
from gazesim.geometry import cell_grid
from gazesim.plotting.tracks import reward_surfaces, save_figure, trajectories
from gazesim.runs.recording import Recording
from gazesim.runs.review import Doubt, review
from gazesim.runs.summary import Scale, Summary, summarise
from gazesim.tracking.schedule import Schedule
from gazesim.tracking.session import Driver, TrackedFrame

SURFACE_CELLS = 33
# The terminal shows the longest doubtful intervals, and doubtful.csv all of them.
DOUBTS_SHOWN = 15


def plot_surfaces(latest: TrackedFrame, driver: Driver, out: Path) -> None:
    """Draw what the gaze policy has learned of the targets in the `latest` frame."""
    path = out / "reward_surface.png"
    values = driver.tracker.surface(cell_grid(SURFACE_CELLS)) if latest.slots else None
    if values is None:
        path.unlink(missing_ok=True)
        return
    picture, values = (
        Image.fromarray(latest.frame.pixels.numpy()),
        values.cpu().unflatten(1, (SURFACE_CELLS, -1)),
    )
    surfaces = {row.target: values[slot] for row, slot in zip(latest.rows, latest.slots, strict=True)}
    views = {
        row.target: picture.crop((row.x, row.y, row.x + row.w + 1, row.y + row.h + 1)) for row in latest.rows
    }
    save_figure(reward_surfaces(surfaces, views, driver.names), path)


def report_doubts(recording: Recording, first: VideoFrame, out: Path) -> None:
    """Plot the paths, and write and print the intervals to check."""
    found = review(read_tracks(recording.tracks.path), read_events(recording.events.path))
    names = recording.driver.names
    save_figure(trajectories(found.paths, first.pixels, names), out / "trajectories.png")
    header = [field.name for field in fields(Doubt)[:-1]]
    write_table(
        out / "doubtful.csv",
        [*header, "name", "reason"],
        [
            (*astuple(doubt)[:-1], names.get(doubt.target, ""), "; ".join(doubt.reasons))
            for doubt in found.doubts
        ],
    )
    if not found.doubts:
        print("No target was lost or in doubt.")
    else:
        longest = sorted(found.doubts, key=lambda doubt: doubt.first_frame - doubt.last_frame)[:DOUBTS_SHOWN]
        rows = [
            (
                names.get(doubt.target, doubt.target),
                f"{doubt.first_frame}-{doubt.last_frame}",
                f"{doubt.start:.1f}-{doubt.end:.1f}",
                doubt.lost_frames,
                doubt.least_confidence,
                ", ".join(doubt.reasons),
            )
            for doubt in sorted(longest, key=lambda doubt: doubt.first_frame)
        ]
        title = f"Doubtful intervals to check ({len(rows)} of {len(found.doubts)})"
        print_table(["Target", "Frames", "Seconds", "Frames lost", "Least confidence", "Reason"], rows, title)


def write_summary(recording: Recording, scale: Scale, out: Path) -> None:
    """Write each target's distance, speed and time seen."""
    driver, events = recording.driver, read_events(recording.events.path)
    jumps = {(event.frame, event.target) for event in events if event.event == "found again"}
    if isinstance(driver, Schedule):
        # A correction moves the box, and not the target.
        given = {(frame, target) for frame, edits in driver.edits.items() for target in edits}
        jumps |= given - {edit[:2] for edit in driver.first_boxes()}
    totals = summarise(read_tracks(recording.tracks.path), jumps, scale, recording.video.pixel_aspect)
    rows = [
        [
            *(float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in astuple(total)),
            scale.unit,
            driver.names.get(total.target, ""),
        ]
        for total in totals
    ]
    write_table(out / "summary.csv", [*(field.name for field in fields(Summary)), "unit", "name"], rows)
