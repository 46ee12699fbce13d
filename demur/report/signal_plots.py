"""Each class's typical signal or image. It is a mean of many rows, so it shows no single one."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur.data.tables.rows import Rows
from demur.plotting import SERIES, new_plot
from demur.wording import printable
from demur_runtime.arrays import Floats
from demur_runtime.schema import Schema

_MOST_CLASSES = 12
_MOST_CHANNELS = 8
_FEWEST_ROWS, _MOST_ROWS = 10, 200


def typical_rows(schema: Schema, rows: Rows) -> dict[str, Figure]:
    figures = {}
    for label in np.sort(np.argsort(-np.bincount(rows.labels), kind="stable")[:_MOST_CLASSES]):
        chosen = np.flatnonzero(rows.labels == label)[:_MOST_ROWS]
        if len(chosen) >= _FEWEST_ROWS:
            shaped = rows.features[chosen].reshape(-1, *schema.shape)
            mean = (_in_phase(shaped) if schema.sampling else shaped).mean(axis=0)
            figures[f"signal_{label}"] = row_plot(schema, mean, f"{schema.classes[label]}")
    return figures


def row_plot(schema: Schema, row: Floats, title: str) -> Figure:
    """A window as a line for each channel, or an image as a picture."""
    figure, axes = new_plot(title, "Reading" if schema.is_signal else "", height=2.6)
    row = row.reshape(schema.shape)
    if schema.is_signal:
        _draw_signal(axes, schema, row)
        return figure
    picture = np.moveaxis(row, 0, -1) if schema.planes else row
    picture = picture.reshape(len(picture), -1, picture.shape[-1])
    picture = (picture - picture.min()) / (np.ptp(picture) or 1)
    axes.imshow(picture if picture.shape[-1] == 3 else picture.mean(axis=-1), cmap="gray")
    axes.set_axis_off()
    return figure


def _draw_signal(axes: Axes, schema: Schema, window: Floats) -> None:
    names = [printable(name[:16]).replace("$", r"\$") for name in schema.names[:_MOST_CHANNELS]]
    lines = []
    for place in range(len(names)):
        color, style = SERIES[place % len(SERIES)]["color"], "-" if place < len(SERIES) else "--"
        lines += axes.plot(window[:, place], color=color, linestyle=style, linewidth=1)
    if names[1:]:
        axes.legend(
            lines, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7, frameon=False
        )


def _in_phase(windows: Floats) -> Floats:
    """Each window rolled to match the first best, so that a rhythm survives their mean."""
    centered = windows - windows.mean(axis=1, keepdims=True)
    spectra = np.fft.rfft(centered / (centered.std(axis=(0, 1)) + 1e-30), axis=1)
    matches = np.fft.irfft((spectra * spectra[0].conj()).sum(axis=2), windows.shape[1])
    lags = matches.argmax(axis=1)
    return np.stack([np.roll(each, -lag, axis=0) for each, lag in zip(windows, lags, strict=True)])
