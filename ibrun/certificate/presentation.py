"""How a certificate job is presented."""

from typing import Any

import pandas as pd
import xarray as xr

from ibrun.certificate.figure import draw_certificates, percent_above
from ibrun.plotting.captions import caption
from ibrun.plotting.rendering import Drawing
from ibrun.plotting.tables import text_table
from ibrun.runner.results import stored_captions, stored_settings
from ibrun.runner.task import Presentation, Summary

FIGURE = "certificate"
COLUMNS = ["certified_error", "training_error", "test_error", "complexity_nats", "examples"]

# Lotfi et al. 2022, on MNIST's training split, with a prior that has seen no data.
PUBLISHED_ERROR = 0.116
PUBLISHED_EXAMPLES = 60_000
PUBLISHED_DELTA = 0.05


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return the content of results.csv: a row for each classifier."""
    return results[COLUMNS].to_dataframe().reset_index()


def _published_error(results: xr.Dataset) -> float | None:
    """Return the published certificate, if the job is the one that it is for."""
    settings = stored_settings(results)
    dataset = settings["dataset"]

    same_data = dataset.get("name") == "mnist" and not dataset["shuffle_labels"] and not dataset.get("label_noise")
    same_claim = results.sizes["example"] == PUBLISHED_EXAMPLES and settings["certificate"]["delta"] == PUBLISHED_DELTA
    return PUBLISHED_ERROR if same_data and same_claim else None


def _describe_priors(results: xr.Dataset) -> str:
    """Say what the priors know."""
    scaling_rows = results.attrs["scaling_rows"]
    if scaling_rows:
        return f"priors see only the scale of {scaling_rows:,} uncounted rows"
    return "priors see no example"


def summarise(results: xr.Dataset) -> Summary:
    """Return the content of summary.json: the best certified classifier, and then every one."""
    rows = table(results).to_dict("records")
    best = min(rows, key=lambda row: row["certified_error"])

    summary = {name: best[name] for name in ("classifier", *COLUMNS)}
    summary["delta"] = stored_settings(results)["certificate"]["delta"]
    summary["priors"] = _describe_priors(results)
    summary["classifiers"] = rows

    published = _published_error(results)
    if published:
        summary["published_error"] = published
    return summary


def describe(summary: Summary) -> str:
    """Write the summary for the terminal."""
    rows = pd.DataFrame(summary["classifiers"])

    def percent(key: str) -> pd.Series:
        return rows[key].astype(float).map("{:.2%}".format, na_action="ignore")

    shown = pd.DataFrame(
        {
            "classifier": rows["classifier"],
            "certified error": rows["certified_error"].map(percent_above),
            "training error": percent("training_error"),
            "test error": percent("test_error"),
            "complexity, nats": rows["complexity_nats"].map("{:,.0f}".format),
        }
    )
    if not summary["examples"]:
        return f"{text_table(shown)}\n\nNothing is certified, because no example is left to count."

    lines = [
        text_table(shown),
        "",
        f"With chance at least 1 − {summary['delta']:g}, the {summary['classifier']} classifier errs on at most "
        f"{percent_above(summary['certified_error'])} of new examples.",
        f"This takes the {summary['examples']:,} counted examples to be independent draws. The {summary['priors']}.",
    ]
    if "published_error" in summary:
        lines.append(
            f"Published: {summary['published_error']:.1%} for a network on pixels, whose prior sees no example either "
            "(Lotfi et al. 2022).\nOur linear and radial classifiers have hand-made features, which is prior knowledge."
        )
    return "\n".join(lines)


def sweep_row(summary: Summary) -> dict[str, Any]:
    """Return the job's line in a sweep's table: its best certified classifier."""
    return {name: summary[name] for name in ("classifier", *COLUMNS)}


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Return the job's one figure."""
    facts = {
        "dataset": stored_captions(results)["dataset"],
        "examples": f"{results.sizes['example']:,} examples",
        "bound": f"PAC-Bayes, δ = {stored_settings(results)['certificate']['delta']:g} for all classifiers together",
        "priors": _describe_priors(results),
    }
    if results.attrs["distinct_rows"] < results.sizes["example"]:
        facts["copies"] = f"valid also if only {results.attrs['distinct_rows']:,} of them are not copies"
    if results.attrs["images"]:
        facts["features"] = "linear and radial: hand-made gradient histograms · the others: one network on pixels"

    figure = draw_certificates(results, _published_error(results))
    return {FIGURE: Drawing(figure, caption([facts]))}


PRESENTATION = Presentation(
    summarise=summarise, describe=describe, sweep_row=sweep_row, table=table, draw=draw, main_figure=FIGURE
)
