"""One run of `track` or `demo`: the loop over frames, and the files and summary that it leaves."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby, islice
from threading import Lock
from typing import Any

from gazesim.cli.console import notice, progress
from gazesim.cli.job import Job
from gazesim.cli.track_report import plot_surfaces, report_doubts, write_summary
from gazesim.data.tracks import TrackRow, export_mot, export_otb, read_tracks
from gazesim.data.video import Video, VideoFrame
from gazesim.data.video.writer import write_video
from gazesim.errors import InputError
from gazesim.files.store import remove_unfinished
from gazesim.plotting.overlay import Overlay, save_masks
from gazesim.runs.recording import Recording
from gazesim.runs.summary import Scale
from gazesim.threads import in_background
from gazesim.tracking.backward import Earlier, with_earlier
from gazesim.tracking.session import Driver, TrackedFrame, follow, sparing_threads, stream

# Matplotlib and the terminal serve one video's report at a time.
_REPORTING = Lock()


def add_overlay_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--no-overlay", dest="overlay", action="store_false", help="write no overlay.mp4")


def _repays_compiling(driver: Driver, frames: int, build_seconds: float = 150) -> bool:
    # On one core compiling saves about 2 ms a frame, and 1 ms more for each target.
    saved = frames * (2 + max(driver.most_targets, 1)) / 1000
    return saved > build_seconds and not (driver.tracker.compile or driver.tracker.engine.has_masks)


class Run:
    """Tracks `video` from its frame `first`. A resumed run must have the same `settings`."""

    def __init__(
        self, job: Job, video: Video, first: VideoFrame, driver: Driver, settings: Mapping[str, Any]
    ) -> None:
        self.job, self.video, self.first, self.driver = job, video, first, driver
        self.overlay = job.work / "overlay.mp4"
        if not isinstance(every := job.config.checkpoint_every, int) or every < 1:
            raise InputError(f"checkpoint_every is a number of frames, not {every!r}.")
        settings = {**settings, "seed": job.config.seed}
        self.recording = Recording(job.work, driver, video, first.index, settings, every)
        self.latest: TrackedFrame | None = None

    def track(
        self,
        stop: int | None = None,
        resume: bool = False,
        exports: Sequence[str] = (),
        scale: Scale = Scale(),  # noqa: B008 (it is immutable)
        earlier: Callable[[int], Earlier] = lambda done: {},
        company: AbstractContextManager[None] | None = None,
    ) -> int:
        """Track up to frame `stop`, write every result, and return the last frame's number.

        `earlier(done)` gives rows to add to the frames after `done`. `company` joins other videos' steps.
        """
        if resume:
            self.recording.resume()
        done = self.first.index - 1 if self.recording.saved_frame is None else self.recording.saved_frame
        if stop is not None and stop <= done:
            raise InputError(f"Cannot resume up to frame {stop - 1}: the first run got to frame {done}.")
        out, began = self.job.out, time.perf_counter()
        # A killed run's overlay may be gigabytes.
        remove_unfinished(self.overlay)
        added, masks = earlier(done), "masks" in exports or (out / "masks").exists()
        with self.recording.writing(), company or sparing_threads(self.driver.most_targets):
            try:
                last = self._loop(done, stop, added, masks, quiet=bool(company))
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
        write_summary(self.recording, scale, out)
        with _REPORTING:
            if self.latest:
                plot_surfaces(self.latest, self.driver, out)
            report_doubts(self.recording, self.first, out)
            if self.video.damage:
                notice(self.video.damage)
            print(
                f"Tracked frames {self.first.index} to {last} at {speed:.0f} frames/s. "
                f"The results are in {self.job.folder}"
            )
        return last

    def _loop(self, done: int, stop: int | None, earlier: Earlier, masks: bool, quiet: bool) -> int:
        """Track the frames after `done`."""
        video, overlay = self.video, self.job.arguments.overlay
        # A finished run has no frame after `done`, so a resumed one reads that frame again.
        start = self.first.index if overlay else max(done, self.first.index)
        total = min(filter(None, [stop, video.expected_frames]), default=None)
        if total and _repays_compiling(self.driver, total - done):
            notice("This video is long enough to repay tracker.compile=true.")
        with ExitStack() as stack:
            draw = self._open_overlay(stack) if overlay else lambda *_: None
            frames = stack.enter_context(closing(stream(video, start, stop, self.driver.tracker.device)))
            # Closed here, because a bar that is still live would erase the message of a failure.
            counted = frames if quiet else progress(frames, "Tracking", total and total - start)
            shown = (frame for frame in counted)
            stack.enter_context(closing(shown))
            self._redraw(islice(shown, done + 1 - start), draw)
            for batch in follow(shown, self.driver):
                if not overlay and self.latest is None:
                    # That of a run which is being resumed would end before the tracks do.
                    self.overlay.unlink(missing_ok=True)
                for tracked in batch if masks else ():
                    (folder := self.job.out / "masks").mkdir(exist_ok=True)
                    save_masks(
                        folder / f"{tracked.frame.index:06}.png", tracked.frame, tracked.rows, tracked.masks
                    )
                self.recording.add(batch := [with_earlier(tracked, earlier) for tracked in batch])
                for tracked in batch:
                    draw(tracked.frame, tracked.rows, tracked.particles, tracked.masks)
                self.latest, done = batch[-1], batch[-1].frame.index
        return done

    def _open_overlay(self, stack: ExitStack) -> Callable[..., None]:
        write = stack.enter_context(
            write_video(self.overlay, self.video.rate, None, self.video.pixel_aspect, draft=True)
        )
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
