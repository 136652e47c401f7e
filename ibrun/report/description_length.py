"""How a description-length job is presented."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.analysis.captions import dataset_name
from ibrun.figures.codes import description_length
from ibrun.figures.style import save
from ibrun.store.results import settings

FIGURES = ("description_length",)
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


def summarise(results: xr.Dataset) -> dict[str, Any]:
    """Return the content of summary.json: the number of labels, and each quantity by the codes' names."""
    by_code = table(results).set_index("code").drop(columns="kbits")
    return {"labels": results.sizes["example"]} | by_code.to_dict()


def describe(summary: dict[str, Any]) -> str:
    """Return the summary as a table for the terminal."""

    def column(key: str) -> pd.Series:
        return pd.Series(summary[key], dtype=float)

    def kbits(bits: float) -> str:
        return f"{bits / BITS_PER_KBIT:,.3f}"

    def bound(bits: float) -> str:
        return f"{bits:.3f}" if bits > 0 else "vacuous"

    shown = pd.DataFrame(
        {
            "kbits": column("codelength_bits").map(kbits),
            "of uniform": column("ratio_to_uniform"),
            "test accuracy": column("test_accuracy"),
            "I(X;Y) at least, bits": column("mi_xy_lower_bound").map(bound),
            "in the weights, kbits": column("weight_information_bits").map(kbits, na_action="ignore"),
        }
    )
    text = shown.rename_axis(columns="code").to_string(na_rep="-", float_format="{:.4f}".format)

    if column("test_accuracy").isna().all():
        text += "\nThere is no test accuracy, because every input was sent. For one, send fewer, as with sample=p45."
    return text


def sweep_row(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the job's line in a sweep's table: each code's length."""
    return {f"{code}_kbits": bits / BITS_PER_KBIT for code, bits in summary["codelength_bits"].items()}


def draw(results: xr.Dataset, folder: Path) -> None:
    """Save the job's figure in its folder."""
    facts = (dataset_name(settings(results)), f"{results.sizes['example']:,} labels", f"{results.classes} classes")
    save(description_length(results), folder / "description_length", caption=" · ".join(facts))
