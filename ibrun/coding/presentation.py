"""How a description-length job is presented."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.coding.figure import draw_codes
from ibrun.plotting.captions import caption
from ibrun.plotting.rendering import Drawing
from ibrun.plotting.tables import text_table
from ibrun.runner.results import stored_captions
from ibrun.runner.task import Presentation, Summary

FIGURE = "description_length"
BITS_PER_KBIT = 1000


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return the content of results.csv: a row for each code."""
    bits = results.codelength.values
    uniform_bits = results.sizes["example"] * np.log2(results.classes)
    return pd.DataFrame(
        {
            "code": results.code.values,
            "kbits": bits / BITS_PER_KBIT,
            "codelength_bits": bits,
            "ratio_to_uniform": bits / uniform_bits,
            "test_accuracy": results.test_accuracy.values,
            "mi_xy_lower_bound": results.mi_xy_lower_bound.values,
            "weight_information_bits": results.weight_information.values,
        }
    )


def summarise(results: xr.Dataset) -> Summary:
    """Return the content of summary.json: the number of labels, and each quantity by the codes' names."""
    by_code = table(results).set_index("code").drop(columns="kbits")
    return {"labels": results.sizes["example"]} | by_code.to_dict()


def describe(summary: Summary) -> str:
    """Return the summary as a table for the terminal."""

    def column(key: str) -> pd.Series:
        return pd.Series(summary[key], dtype=float)

    def kbits(bits: float) -> str:
        return f"{bits / BITS_PER_KBIT:,.3f}"

    def fraction(value: float) -> str:
        return f"{value:.4f}"

    def bound(bits: float) -> str:
        return f"{bits:.3f}" if bits > 0 else "vacuous"

    shown = pd.DataFrame(
        {
            "kbits": column("codelength_bits").map(kbits),
            "of uniform": column("ratio_to_uniform").map(fraction),
            "test accuracy": column("test_accuracy").map(fraction, na_action="ignore"),
            "I(X;Y) at least, bits": column("mi_xy_lower_bound").map(bound),
            "in the weights, kbits": column("weight_information_bits").map(kbits, na_action="ignore"),
        }
    )
    text = text_table(shown.reset_index(names="code"))

    if column("test_accuracy").isna().all():
        text += "\nThere is no test accuracy, because every input was sent. For one, send fewer, as with sample=p85."
    return text


def sweep_row(summary: Summary) -> dict[str, Any]:
    """Return the job's line in a sweep's table: each code's length."""
    return {f"{code}_kbits": bits / BITS_PER_KBIT for code, bits in summary["codelength_bits"].items()}


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Return the job's one figure."""
    facts = {
        "dataset": stored_captions(results)["dataset"],
        "labels": f"{results.sizes['example']:,} labels",
        "classes": f"{results.classes} classes",
    }
    return {FIGURE: Drawing(draw_codes(results), caption([facts]))}


PRESENTATION = Presentation(
    summarise=summarise, describe=describe, sweep_row=sweep_row, table=table, draw=draw, main_figure=FIGURE
)
