"""The paper's Figure 5: mean paths in the plane for one to six hidden layers."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.studies.common.claims import Claim
from ibrun.studies.common.printed import PrintedLayers
from ibrun.studies.figure_3 import Figure3

# These are the output's final points at each depth.
PRINTED_POINTS = (
    PrintedLayers(10_000, [(2.7, 0.63)], fraction=0.8, widths=(12, 2), nats=True),
    PrintedLayers(10_000, [(1.6, 0.67)], fraction=0.8, widths=(12, 10, 2), nats=True),
    PrintedLayers(10_000, [(1.1, 0.68)], fraction=0.8, widths=(12, 10, 8, 2), nats=True),
    PrintedLayers(10_000, [(0.9, 0.69)], fraction=0.8, widths=(12, 10, 8, 6, 2), nats=True),
    PrintedLayers(10_000, [(0.7, 0.68)], fraction=0.8, widths=(12, 10, 8, 6, 4, 2), nats=True),
    PrintedLayers(10_000, [(0.7, 0.67)], fraction=0.8, widths=(12, 10, 8, 6, 4, 2, 2), nats=True),
)


@dataclass(frozen=True, kw_only=True)
class Figure5(Figure3):
    """Shows how further hidden layers change the paths.

    The main table has the layers' mean paths, and "printed" sets them beside the paper's points, converted from nats.
    """

    title: ClassVar[str] = "Figure 5. Mean paths by depth"
    note: ClassVar[str] = (
        "The rate of protocol=fitted_figure_5 was chosen to match the printed points, so their agreement is no "
        "independent evidence. The claim about depth uses depth_time, at the rate of protocol=published."
    )
    printed_points: ClassVar[tuple[PrintedLayers, ...]] = PRINTED_POINTS
    claims: ClassVar[tuple[Claim, ...]] = ()
