"""One run of `track` or `demo`: the loop over frames, and the files and summary that it leaves."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, fields
from functools import partial
from itertools import groupby, islice
from typing import Any

from PIL import Image

from gazesim.cli.console import notice, print_table, progress
from gazesim.cli.job import Job
from gazesim.data.tracks import TrackRow, export_mot, export_otb, read_events, read_tracks
from gazesim.data.video import Video, VideoFrame
from gazesim.data.video.writer import write_video
from gazesim.errors import InputError
from gazesim.files.store import remove_unfinished
from gazesim.files.tables import write_table
from gazesim.geometry import cell_grid
from gazesim.plotting.overlay import Overlay
from gazesim.plotting.tracks import reward_surfaces, save_figure, trajectories
from gazesim.runs.recording import Recording
from gazesim.runs.review import Doubt, review
from gazesim.threads import in_background
from gazesim.tracking.session import Driver, TrackedFrame, follow, sparing_threads, stream

SURFACE_CELLS = 33
# The terminal shows the longest doubtful intervals, and doubtful.csv all of them.
DOUBTS_SHOWN = 15


def add_overlay_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--no-overlay", dest="overlay", action="store_false", help="write no overlay.mp4")


class Run:
    """Tracks `video` from its frame `first`. A resumed run must have the same `settings`."""

    def __init__(
        self, job: Job, video: Video, first: VideoFrame, driver: Driver, settings: Mapping[str, Any]
    ) -> None:
        self.job, self.video, self.first, self.driver = job, video, first, driver
        self.overlay = job.work / "overlay.mp4"
        if not isinstance(every := job.config.checkpoint_every, int) or every < 1:
            raise InputError(f"checkpoint_every is a number of frames, not {every!r}.")
        shared = {"seed": job.config.seed, "--start": first.index, "frame rate": video.rate}
        self.recording = Recording(job.work, driver, {**settings, **shared}, every)
        self.latest: TrackedFrame | None = None

    def track(self, stop: int | None = None, resume: bool = False, exports: Sequence[str] = ()) -> int:
        """Track up to frame `stop`, write every result, and return the last frame's number."""
        if resume:
            size = 0 if self.video.images else self.video.path.stat().st_size
            self.recording.resume(partial(self.video.frames, self.first.index), size)
        done = self.first.index - 1 if self.recording.saved_frame is None else self.recording.saved_frame
        if stop is not None and stop <= done:
            raise InputError(f"Cannot resume up to frame {stop - 1}: the first run got to frame {done}.")
        out, began = self.job.out, time.perf_counter()
        # A killed run's overlay may be gigabytes.
        remove_unfinished(self.overlay)
        with self.recording.writing(), sparing_threads(self.driver.most_targets):
            try:
                last = self._loop(done, stop)
            except (KeyboardInterrupt, OSError):
                if (saved := self.recording.saved_frame) is not None:
                    folder = self.job.results.path
                    notice(
                        f"To continue after frame {saved}, repeat the command with --resume --out {folder}"
                    )
                raise
            if self.recording.saved_frame is None:
                raise InputError(
                    f"Found nothing to track in frames {self.first.index} to {last} of {self.video.path}."
                )
        speed = (last - done) / (time.perf_counter() - began)
        # What the first run exported is brought up to date by one that resumes it.
        if "otb" in exports or (out / "otb").exists():
            export_otb(read_tracks(self.recording.tracks.path), out / "otb")
        if "mot" in exports or (out / "mot.txt").exists():
            export_mot(read_tracks(self.recording.tracks.path), out / "mot.txt")
        self._plot_surfaces()
        self._report()
        if self.video.damage:
            notice(self.video.damage)
        print(
            f"Tracked frames {self.first.index} to {last} at {speed:.0f} frames/s. "
            f"The results are in {self.job.folder}"
        )
        return last

    def _loop(self, done: int, stop: int | None) -> int:
        """Track the frames after `done`."""
        video, overlay = self.video, self.job.arguments.overlay
        # A finished run has no frame after `done`, so a resumed one reads that frame again.
        start = self.first.index if overlay else max(done, self.first.index)
        total = min(filter(None, [stop, video.expected_frames]), default=None)
        with ExitStack() as stack:
            draw = self._open_overlay(stack) if overlay else lambda *_: None
            frames = stack.enter_context(closing(stream(video, start, stop, self.driver.tracker.device)))
            # Closed here, because a bar that is still live would erase the message of a failure.
            shown = (frame for frame in progress(frames, "Tracking", total and total - start))
            stack.enter_context(closing(shown))
            self._redraw(islice(shown, done + 1 - start), draw)
            for batch in follow(shown, self.driver):
                if not overlay and self.latest is None:
                    # That of a run which is being resumed would end before the tracks do.
                    self.overlay.unlink(missing_ok=True)
                self.recording.add(batch)
                for tracked in batch:
                    draw(tracked.frame, tracked.rows, tracked.particles)
                self.latest, done = batch[-1], batch[-1].frame.index
        return done

    def _open_overlay(self, stack: ExitStack) -> Callable[..., None]:
        write = stack.enter_context(write_video(self.overlay, self.video.rate, None, self.video.pixel_aspect))
        overlay = Overlay(self.driver.names)

        def draw(frame: VideoFrame, *rows_and_particles: Any) -> None:
            write(overlay.draw(frame, *rows_and_particles), frame.time)

        return stack.enter_context(in_background(draw))

    def _redraw(self, frames: Iterator[VideoFrame], draw: Callable[..., None]) -> None:
        """Draw the frames that an earlier run tracked, from its rows."""
        groups = groupby(read_tracks(self.recording.tracks.partial), lambda row: row.frame)
        rows: list[TrackRow] = []
        for frame in frames:
            if not rows or rows[0].frame < frame.index:
                rows = next((list(group) for _, group in groups), [])
            draw(frame, [row for row in rows if row.frame == frame.index])

    def _plot_surfaces(self) -> None:
        latest, path = self.latest, self.job.out / "reward_surface.png"
        if latest is None:
            return
        values = self.driver.tracker.surface(cell_grid(SURFACE_CELLS)) if latest.rows else None
        if values is None:
            path.unlink(missing_ok=True)
            return
        picture, values = (
            Image.fromarray(latest.frame.pixels.numpy()),
            values.cpu().unflatten(1, (SURFACE_CELLS, -1)),
        )
        surfaces = {row.target: values[slot] for row, slot in zip(latest.rows, latest.slots, strict=True)}
        views = {
            row.target: picture.crop((row.x, row.y, row.x + row.w + 1, row.y + row.h + 1))
            for row in latest.rows
        }
        save_figure(reward_surfaces(surfaces, views, self.driver.names), path)

    def _report(self) -> None:
        found = review(read_tracks(self.recording.tracks.path), read_events(self.recording.events.path))
        names, out = self.driver.names, self.job.out
        save_figure(trajectories(found.paths, self.first.pixels, names), out / "trajectories.png")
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
            longest = sorted(found.doubts, key=lambda doubt: doubt.first_frame - doubt.last_frame)[
                :DOUBTS_SHOWN
            ]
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
            print_table(
                ["Target", "Frames", "Seconds", "Frames lost", "Least confidence", "Reason"], rows, title
            )
