"""The information plane in motion."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.figures.animation import animate
from ibrun.plane.paths import animation_frames
from ibrun.results.files import Files
from ibrun.results.run import Run
from ibrun.studies.common.tables import Tables
from ibrun.studies.study import Study


@dataclass(frozen=True, kw_only=True)
class Animation(Study):
    """Makes a GIF of each run, in place of a figure."""

    title: ClassVar[str] = "The plane in motion"

    def tabulate(self, run: Run) -> pd.DataFrame:
        return animation_frames(run)

    def draw(self, tables: Tables) -> Figure:
        raise NotImplementedError("An animation has no still figure; render makes its GIFs.")

    def figure_names(self, stem: str, jobs: int) -> list[str]:
        return [f"{stem}.gif", *(f"{stem}_{number}.gif" for number in range(2, jobs + 1))]

    def render(self, tables: Tables, runs: list[Run], stem: str) -> Files:
        files = {}
        for name, run in zip(self.figure_names(stem, len(runs)), runs, strict=False):
            frames = tables.of_run(run.label).main
            if len(frames):  # A job may have finished since the table was made.
                files[name] = animate(frames, self.figure_caption([run]))
        return files
