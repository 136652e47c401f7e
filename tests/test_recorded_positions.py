"""Targets with a label for each position: which rows they give, and that the bounds on them are bounds."""

import numpy as np
import pytest
import torch
from own_models import Function, example_statistics, sentences, whole
from scipy.stats import entropy
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import ibrun
from ibrun.models.activations import UNKNOWN
from ibrun.models.model import MeasuredLayer
from ibrun.recording.data import group_by_prefix, hash_prefixes
from ibrun.recording.evaluator import RowSample


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class LanguageModel(nn.Module):
    """Each position sees its own token, and the sum of those before it or else of all."""

    def __init__(self, vocabulary=9, units=6, causal=True):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, units)
        self.hidden = nn.Tanh()
        self.head = nn.Linear(units, vocabulary)
        self.causal = causal

    def states(self, input_ids):
        embedded = self.embedding(input_ids)
        context = embedded.cumsum(1) if self.causal else embedded.sum(1, keepdim=True)
        return self.hidden(embedded + 0.3 * context)

    def forward(self, input_ids, attention_mask=None):
        return self.head(self.states(input_ids))


def rows_of(model, data, **arguments):
    """Return the first layer's rows and their classes as the estimator gets them, and the results."""
    given = []

    def keep(activations, labels):
        given.append((activations, labels))
        return 0, 0

    results = ibrun.measure(model, data, estimator=keep, **arguments).squeeze()
    return *given[0], results


def same(found, expected):
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("padding", ["attention_mask", "left", "-100", "padding_idx"])
def test_a_causal_models_own_tokens_mean_the_next_token(padding):
    model = LanguageModel()
    tokens, _ = sentences(20, 6)
    tokens[0] = torch.arange(1, 7)
    tokens = tokens.flip(1) if padding == "left" else tokens
    ignored = tokens.masked_fill(tokens == 0, -100)
    data = {"input_ids": tokens, "labels": ignored if padding == "-100" else tokens}
    if padding == "padding_idx":
        model.embedding.padding_idx = 0
    elif padding != "-100":
        data["attention_mask"] = tokens != 0

    values, classes, results = rows_of(model, data, batch_size=7)
    used = (tokens[:, :-1] != 0) & (tokens[:, 1:] != 0)
    following = tokens[:, 1:][used]
    logits = model(tokens)[:, :-1][used]
    same(values, model.states(tokens)[:, :-1][used])
    assert (classes - classes.min()).tolist() == (following - 1).tolist()
    assert results.test_loss == pytest.approx(functional.cross_entropy(logits, following).item(), rel=1e-5)
    assert results.test_accuracy == pytest.approx((logits.argmax(1) == following).float().mean().item())
    assert results.attrs["measured_rows"] == used.sum()
    assert "next token" in results.attrs["estimator"]


@pytest.mark.parametrize(("causal", "are_tags"), [(True, True), (False, True), (False, False)])
def test_other_labels_are_those_of_their_own_position(causal, are_tags):
    model = LanguageModel(causal=causal)
    tokens = torch.randint(9, (20, 6))
    labels = torch.randint(9, (20, 6)) if are_tags else tokens
    values, classes, _ = rows_of(model, (tokens.numpy(), labels.numpy()))
    same(values, model.states(tokens).flatten(0, 1))
    assert classes.tolist() == labels.flatten().tolist()


def test_tags_may_be_sequence_first_and_padded_batch_by_batch():
    def collate(rows):
        return pad_sequence(rows), pad_sequence([row % 3 for row in rows], padding_value=-100)

    model = nn.Sequential(nn.Embedding(9, 4), nn.Tanh(), nn.Linear(4, 3))
    rows = [torch.randint(9, (length,)) for length in (4, 2, 6, 1, 3, 3, 5)]
    values, classes, results = rows_of(model, DataLoader(rows, 3, collate_fn=collate))
    tokens = torch.cat(rows)
    same(values, model[:2](tokens))
    assert classes.tolist() == (tokens % 3).tolist()
    assert results.test_loss == pytest.approx(functional.cross_entropy(model(tokens), tokens % 3).item(), rel=1e-5)


def test_pixels_are_positions_and_layers_of_another_size_are_left_out():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Tanh(), nn.Conv2d(2, 3, 1))
    x, labels = torch.randn(5, 1, 6, 4), torch.arange(30).view(5, 3, 2) % 3
    with pytest.warns(UserWarning, match="positions of 1, so"):
        values, classes, results = rows_of(model, (x, labels))
    same(values, model[:4](x).movedim(1, -1).flatten(0, 2))
    assert classes.tolist() == labels.flatten().tolist()
    assert results.test_loss == pytest.approx(functional.cross_entropy(model(x), labels).item(), rel=1e-5)


def test_an_encoder_is_not_measured_against_the_labels_of_an_equally_long_target():
    def forward(m, input_ids, decoder_input_ids):
        encoded = m.encoder(m.embedding(input_ids))
        return m.decoder(m.embedding(decoder_input_ids) + encoded.mean(1, keepdim=True))

    model = Function(forward, embedding=nn.Embedding(9, 4), encoder=nn.Tanh(), decoder=nn.Tanh())
    model.prepare_decoder_input_ids_from_labels = lambda labels: functional.pad(labels, (1, -1))
    source, target = torch.randint(9, (2, 10, 5))
    with pytest.warns(UserWarning, match="positions of encoder, so"):
        values, classes, _ = rows_of(model, {"input_ids": source, "labels": target})
    same(values, model(source, functional.pad(target, (1, -1))).flatten(0, 1))
    assert classes.tolist() == target.flatten().tolist()


def test_one_hot_labels_as_wide_as_a_sequence_is_long_stay_those_of_examples():
    model = Function(lambda m, x: m.net(x).mean(1), net=nn.Sequential(nn.Linear(2, 7), nn.Tanh()))
    y = torch.arange(12) % 3
    assert rows_of(model, (torch.randn(12, 3, 2), functional.one_hot(y)))[1].tolist() == y.tolist()


def test_a_large_vocabulary_keeps_its_commonest_tokens_and_says_so():
    model = LanguageModel(vocabulary=9000)
    tokens = torch.tensor([[1, 70, 70, 3, 70, 8, 8, 500], [2, 8, 70, 41, 8, 70, 6, 70]])
    data = {"input_ids": tokens, "labels": tokens}
    _, classes, results = rows_of(model, data, classes=3)
    assert classes.tolist() == [{8: 0, 70: 1}.get(token, 2) for token in tokens[:, 1:].flatten().tolist()]
    assert "the 2 commonest of 6 classes and one for the rest" in results.attrs["estimator"]

    kept = model(tokens)[:, :-1].flatten(0, 1).softmax(1)[:, [8, 70]]
    same(ibrun.activations(model, data, classes=3)["output"], torch.cat([kept, 1 - kept.sum(1, True)], 1).log())


def test_a_markov_chains_information_is_found_in_a_sample_of_its_positions():
    transitions = torch.tensor([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]])
    tokens = torch.randint(3, (300, 30))
    for position in range(1, 30):
        tokens[:, position] = transitions[tokens[:, position - 1]].multinomial(1)[:, 0]

    model = nn.Sequential(nn.Embedding(3, 2), nn.Tanh())
    results = ibrun.measure(model, (tokens, tokens), batch_size=100, max_positions=4000).squeeze()
    assert results.attrs["measured_rows"] == 4000
    assert results.mi_ty_noiseless == pytest.approx(np.log2(3) - entropy(transitions[0], base=2), abs=0.05)


@pytest.mark.parametrize("case", ["a label for each sequence", "shared passages"])
def test_what_a_probe_could_look_up_is_no_information(case):
    model = LanguageModel(vocabulary=200, units=32)
    tokens = torch.randint(200, (48, 16))
    labels = torch.randint(4, (48, 1)).expand(48, 16)
    if case == "shared passages":
        tokens[:, :14] = tokens[:12, :14].repeat(4, 1)
        labels = torch.randint(4, (12, 16)).repeat(4, 1)

    results = ibrun.measure(model, (tokens, labels), layers="hidden", head=False).squeeze()
    assert results.mi_ty_noiseless.max() <= 0.02
    by_row = ibrun.estimate(model.states(tokens).flatten(0, 1), labels.flatten(), groups=np.arange(48 * 16))
    assert by_row.mi_ty_noiseless > 0.2  # so folds by row would have been fooled


def test_sequences_are_grouped_by_what_follows_a_common_prompt():
    generator = np.random.default_rng(0)
    passages = generator.integers(1, 1000, (30, 20)).repeat(2, axis=0)
    tokens = np.c_[np.full((60, 10), 7), passages, generator.integers(1, 1000, (60, 5)), np.zeros((60, 3), int)]
    tokens[::2] = np.roll(tokens[::2], 3, axis=1)  # padded on the left
    groups = group_by_prefix(np.arange(60), hash_prefixes(tokens, tokens != 0))
    assert (groups[::2] == groups[1::2]).all()
    assert len(set(groups)) == 30


def test_the_sample_of_rows_is_uniform_and_keeps_each_row_whole():
    sample = RowSample([MeasuredLayer("layer", 1, UNKNOWN)], 2000)
    for numbers in torch.arange(20_000).split(3001):
        sample.add([numbers[:, None].float()], number=numbers.numpy())
    kept = sample.column("number")
    assert sample.values(0)[0].tolist() == kept.tolist()
    assert len(set(kept)) == 2000
    np.testing.assert_allclose(np.bincount(kept // 4000), 400, atol=60)


@pytest.mark.filterwarnings("ignore:Without test=")
def test_a_recorders_gradients_are_those_of_the_next_token_loss(tmp_path, no_figures):
    def loss(logits, labels):
        return functional.cross_entropy(logits[0, :-1], labels[0, 1:])

    model = LanguageModel()
    tokens = torch.randint(9, (16, 6))
    labels = tokens.masked_fill(torch.arange(6) < 2, -100)
    with ibrun.Recorder(
        model, (tokens, labels), batch_size=1, estimator=lambda *_: (1, 2), output=tmp_path
    ) as recorder:
        assert recorder.record(0)["mi_ty/hidden"] == 2
    results = ibrun.load(tmp_path)
    expected = example_statistics(model, tokens, labels, loss=loss)
    assert (whole(results, "grad_mean"), whole(results, "grad_std")) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("rows", "arguments", "cause"), [(1, {}, "only one"), (4, {"pool": "last"}, "Leave it out")])
def test_bad_input_is_refused(rows, arguments, cause):
    tokens = torch.randint(9, (rows, 30))
    with pytest.raises(ibrun.UserError, match=cause):
        ibrun.measure(LanguageModel(), (tokens, tokens), **arguments)
