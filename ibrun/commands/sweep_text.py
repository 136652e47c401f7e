"""A sweep's table for the terminal, in blocks that fit its width."""

import textwrap

import pandas as pd

from ibrun.plotting.outcomes import bounds_remark, is_plane_sweep, layer_columns
from ibrun.plotting.tables import filled_columns, readable, text_table, text_width
from ibrun.runner.index import short_names

# The columns of a plane sweep's first block, each with its heading and its decimals.
_LEARNING = {
    "train_accuracy": ("train", 3),
    "test_accuracy": ("test", 3),
    "generalization_gap": ("gap", 3),
    "transition_epoch": ("transition", None),
    "onset_epoch": ("onset", None),
}
# Each of these gets a block with a column for each layer.
_BY_LAYER = {
    "compressed_bits": ("Bits compressed", 2),
    "mi_xt": ("Final I(X;T), bits", 2),
    "mi_ty": ("Final I(T;Y), bits", 3),
}
_MOST_JOBS_BY_LAYER = 16  # the blocks of more jobs would push the first one off the screen


def sweep_text(table: pd.DataFrame, keys: list[str], width: int) -> str:
    """Lay out a sweep's table in lines of at most ``width`` characters, unless a single column is wider.

    Args:
        table: The table of ``comparison.csv``.
        keys: Its columns that hold the swept keys. Each block repeats them, or a number in their place.
        width: The terminal's width.
    """
    outcomes = table.drop(columns=[*keys, "folder"])
    blocks = _plane_blocks(outcomes) if is_plane_sweep(outcomes) else {"": readable(outcomes, intervals=False)}

    # A key keeps its group if an outcome has its short name.
    taken = {name for block in blocks.values() for name in block}
    names = [key if name in taken else name for key, name in zip(keys, short_names(keys), strict=True)]
    jobs = readable(table[keys]).set_axis(names, axis=1)
    if not keys or text_width(jobs) > width // 2:
        blocks = {"Jobs": jobs} | blocks
        jobs = pd.DataFrame({"job": range(1, len(table) + 1)})

    paragraphs = []
    for title, block in blocks.items():
        for part in _cut_to_width(jobs, block, width):
            paragraphs.append(f"{title}\n{text_table(part)}" if title else text_table(part))
    if remark := bounds_remark(outcomes):
        paragraphs.append(textwrap.fill(f"Here {remark}.", width))
    return "\n\n".join(paragraphs)


def _plane_blocks(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Sort a plane sweep's outcomes into blocks of text, by their titles."""
    learning = pd.DataFrame({heading: _cells(table[name], digits) for name, (heading, digits) in _LEARNING.items()})
    for name in ("diverged", "not_learned"):
        if table[name].any():
            learning[name.replace("_", " ")] = table[name]
    blocks = {"Accuracy, and the epochs of the phases": learning}

    if len(table) > _MOST_JOBS_BY_LAYER:
        learning["last hidden"] = _cells(table.last_hidden_compressed_bits, 2)
        learning["output"] = _cells(table.output_compressed_bits, 2)
        return {"Accuracy, the epochs of the phases, and bits compressed": learning}

    for quantity, (title, digits) in _BY_LAYER.items():
        columns = layer_columns(table, quantity)
        blocks[title] = pd.DataFrame({name: _cells(table[column], digits) for name, column in columns.items()})
    ceilings = filled_columns(table[["layers_at_ceiling"]]).rename(columns=lambda _: "at ceiling")
    information = _BY_LAYER["mi_xt"][0]
    blocks[information] = blocks[information].join(ceilings)
    return blocks


def _cells(values: pd.Series, digits: int | None) -> pd.Series:
    """Write numbers with so many decimals, or leave them as they are."""
    return values if digits is None else values.map(f"{{:z.{digits}f}}".format, na_action="ignore")


def _cut_to_width(jobs: pd.DataFrame, block: pd.DataFrame, width: int) -> list[pd.DataFrame]:
    """Put a block's columns beside those that name the jobs, in as many tables as it takes to fit the width."""
    parts: list[pd.DataFrame] = []
    for name in block:
        widened = pd.concat([parts[-1], block[name]], axis=1) if parts else None
        if widened is not None and text_width(widened) <= width:
            parts[-1] = widened
        else:
            parts.append(pd.concat([jobs, block[name]], axis=1))
    return parts
