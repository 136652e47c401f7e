"""The information plane as a GIF."""

import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ibrun.plane.figures.plane import draw_networks, frame_plane
from ibrun.plotting.rendering import Drawing, finish
from ibrun.plotting.style import epoch_name, legend_above, panels


def animate(table: pd.DataFrame, caption: str) -> bytes:
    """Return a looping GIF of every network's layers, with a frame for each epoch of ``paths.animation_frames``.

    For speed the axes are drawn once, and only the points and the counter of epochs are drawn for each frame.
    """
    figure, (axes,) = panels(1)
    figure.set_dpi(110)

    # Lay the figure out with the first epoch's points.
    frame_plane(axes, table, whole=table)
    clouds = draw_networks(axes, table[table.epoch == table.epoch.min()])
    legend_above(figure, [axes])
    finish(Drawing(figure, caption))
    canvas: Any = figure.canvas  # This is now an Agg canvas, whose methods Matplotlib does not annotate.
    counter = axes.text(0.92, 0.04, "", ha="right", transform=axes.transAxes, fontsize=11)

    # Keep a picture of all that stands still.
    moving = [*clouds, counter]
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    frames = []
    for _, rows in table.groupby("epoch"):
        points = rows[["mi_xt", "mi_ty"]].to_numpy().reshape(-1, len(clouds), 2)  # (network, layer, coordinate)
        for layer, cloud in enumerate(clouds):
            cloud.set_offsets(points[:, layer])
        counter.set_text(epoch_name(rows.epoch.iloc[0]))

        canvas.restore_region(background)
        for artist in moving:
            axes.draw_artist(artist)
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        frames.append(picture.quantize(method=Image.Quantize.FASTOCTREE))

    gif = io.BytesIO()
    milliseconds = [100] * (len(frames) - 1) + [1500]  # The last frame stays longer.
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0, optimize=False)
    return gif.getvalue()
