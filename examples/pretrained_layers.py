"""Follow a pretrained network layer by layer. It needs ``pip install transformers``, and downloads the model.

python examples/pretrained_layers.py resnet MNIST_FOLDER
python examples/pretrained_layers.py distilbert amazonReviewSnippets_GroundTruth.txt

The sentences are those of Hutto & Gilbert (2014), from additional_resources/ in the source package of vaderSentiment.
"""

import argparse
import csv

import pandas as pd
import torch
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import ibrun
from ibrun.datasets.load import load_dataset

IMAGES = 2000
SENTENCES = 1000

# ResNet-50 takes colour images of this size, standardised as ImageNet's were.
SIDE = 224
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def resnet(mnist_folder: str) -> tuple[torch.nn.Module, DataLoader]:
    """Return ResNet-50 without its head, and MNIST's digits, which it was never trained on."""
    mnist = load_dataset({"name": "mnist", "root": mnist_folder}, seed=0)
    digits = torch.tensor(mnist.inputs[-IMAGES:]).view(-1, 1, 28, 28)
    digits = (digits - digits.min()) / (digits.max() - digits.min())

    def enlarge(pairs: list) -> tuple[torch.Tensor, torch.Tensor]:
        small, labels = torch.utils.data.default_collate(pairs)
        return (torch.nn.functional.interpolate(small, SIDE, mode="bilinear") - MEAN) / STD, labels

    pairs = list(zip(digits, mnist.labels[-IMAGES:], strict=True))
    return AutoModel.from_pretrained("microsoft/resnet-50"), DataLoader(pairs, batch_size=8, collate_fn=enlarge)


def distilbert(sentence_file: str) -> tuple[torch.nn.Module, DataLoader]:
    """Return DistilBERT as tuned on film reviews, and product reviews: half clearly negative, half clearly positive."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = AutoTokenizer.from_pretrained(name)

    table = pd.read_csv(sentence_file, sep="\t", names=["id", "rating", "text"], quoting=csv.QUOTE_NONE)
    table = table[table.rating.abs() >= 0.5].assign(label=(table.rating > 0).astype(int))
    table = table.groupby("label").sample(SENTENCES // 2, random_state=0)

    def tokenize(pairs: list) -> tuple[dict, torch.Tensor]:
        texts, labels = zip(*pairs, strict=True)
        return tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt"), torch.tensor(labels)

    pairs = sorted(
        zip(table.text, table.label, strict=True), key=lambda pair: len(pair[0])
    )  # Sorting by length keeps the padding short.
    return AutoModelForSequenceClassification.from_pretrained(name), DataLoader(pairs, 32, collate_fn=tokenize)


NETWORKS = {"resnet": resnet, "distilbert": distilbert}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("data", help="MNIST's folder, or the file of sentences")
    arguments = parser.parse_args()

    model, loader = NETWORKS[arguments.network](arguments.data)
    layers = ibrun.measure(model, loader, output=f"outputs/{arguments.network}")
    columns = ["layer_name", "layer_width", "mi_ty_noiseless", "mi_xt_lower", "mi_xt", "mi_xt_error", "mi_ty"]
    table = layers[columns].squeeze(drop=True).to_pandas()
    print(table.to_string())
