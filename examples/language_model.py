"""Follow GPT-2 block by block: what each holds about the next token, with and without each sequence's first position.

python examples/language_model.py TEXT_FILE [--model distilbert/distilgpt2]

It needs ``pip install transformers``, and downloads the model. Give a text that the model was not trained on.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import xarray as xr
from transformers import AutoModelForCausalLM, AutoTokenizer

import ibrun

LENGTH = 128  # tokens in each sequence


def load(name: str, text_file: str, tokens: int) -> tuple[torch.nn.Module, torch.Tensor]:
    """Return the model, and about so many tokens of the text as (sequence, position)."""
    text = Path(text_file).read_text("utf-8")
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0, :tokens]
    sequences = ids[: len(ids) // LENGTH * LENGTH].view(-1, LENGTH)
    return AutoModelForCausalLM.from_pretrained(name), sequences


def draw(runs: xr.Dataset) -> None:
    """Draw the blocks' information in each run, and save it as outputs/blocks.png."""
    blocks = runs.squeeze(drop=True).isel(layer=slice(-1))  # The last layer is the output.
    panels = {
        "next token, without noise": ("I(T;Y), lower bound (bits)", blocks.mi_ty_noiseless),
        "noise of the block's mean variance": ("I(X;T), upper bound (bits)", blocks.curve_mi_xt.sel(noise=1)),
        "noise that keeps 90% of I(T;Y)": ("I(X;T), upper bound (bits)", blocks.mi_xt),
    }
    figure, grid = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    for axes, (title, (label, bits)) in zip(grid, panels.items(), strict=True):
        for name, line in zip(bits.run.values, ("o-", "s--"), strict=True):
            axes.plot(bits.layer, bits.sel(run=name), line, label=name.replace("_", " "))
        axes.set(title=title, xlabel="block", xticks=bits.layer[1::2], ylabel=label, ylim=(0, 1.1 * bits.max().item()))
    grid[0].legend()
    figure.suptitle("Variational bounds for one network", fontsize="medium")
    figure.savefig("outputs/blocks.png", dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text_file")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=20_000)
    arguments = parser.parse_args()
    model, ids = load(arguments.model, arguments.text_file, arguments.tokens)

    # The first position predicts the second token, so ignoring that label leaves the first position out.
    without_first = ids.clone()
    without_first[:, 1] = -100

    runs = {}
    for name, labels in {"all_positions": ids, "without_first": without_first}.items():
        layers = ibrun.measure(model, {"input_ids": ids, "labels": labels}, batch_size=8, output=f"outputs/{name}")
        runs[name] = layers
        layers = layers.squeeze(drop=True)
        table = layers[["layer_name", "mi_ty_noiseless", "mi_ty_noiseless_error", "mi_xt_lower", "mi_xt"]].to_pandas()
        table["mi_xt_at_noise_1"] = layers.curve_mi_xt.sel(noise=1)  # σ² equals the layer's mean variance.
        print(f"{name}, where H(Y) is {layers.label_entropy:.2f} bits\n{table.round(3).to_string()}")
    draw(xr.concat(runs.values(), "run").assign_coords(run=list(runs)))
