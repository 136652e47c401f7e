"""Which layers of a user's model are measured, and the values that reach the estimator."""

import time
import weakref
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from own_models import Function, Transformer, entropy_of_rows, mlp, resnet, sentences, table
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import ibrun
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.estimators.labels import likeliest_classes
from ibrun.models.own_module import OwnModule, state_of


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def look(monkeypatch):
    """Measure with an estimator that only keeps what it is given: (values by layer name, classes, results)."""

    def measure(model, data, **arguments):
        values = {}
        classes = []

        def keep(_, layer, labels):
            values[layer.layer.name] = layer.values[0].T
            classes[:] = likeliest_classes(labels)
            return {"mi_xt": np.ones(1), "mi_ty": np.ones(1)}

        monkeypatch.setattr("ibrun.estimators.binning.Binning.estimate", keep)
        results = ibrun.measure(model, data, estimator="binning", **arguments).squeeze(("network", "epoch"))
        assert list(values) == results.layer_name.values.tolist()
        return values, np.array(classes), results

    return measure


def same(found, expected):
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.pairs = list(zip(x, y, strict=True))

    def __iter__(self):
        return iter(self.pairs)


class InBatches:
    def __init__(self, x, y):
        self.pairs = list(zip(x, y, strict=True))

    def __len__(self):
        return len(self.pairs)

    def __getitems__(self, rows):
        return [self.pairs[row] for row in rows]


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: (x, y),
        lambda x, y: [x.double().numpy(), y.float().numpy()[:, None]],
        lambda x, y: (x.tolist(), y.tolist()),
        lambda x, y: (x, functional.one_hot(y)),
        lambda x, y: {"input": x, "labels": y},
        lambda x, y: {"image": x, "label": y},
        TensorDataset,
        Stream,
        InBatches,
        lambda x, y: SimpleNamespace(_dataloader=DataLoader(TensorDataset(x, y), 16)),  # as Lightning Fabric wraps it
        lambda x, y: DataLoader(TensorDataset(x, y), 16, shuffle=True, drop_last=True),
        lambda x, y: DataLoader(TensorDataset(x, y), batch_sampler=[range(30), range(30, 33)]),
        lambda x, y: DataLoader(list(zip(x.split(8), y.split(8), strict=True)), batch_size=None),
        lambda x, y: DataLoader([{"input": a, "id": "a", "label": int(b)} for a, b in zip(x, y, strict=True)], 7),
    ],
)
def test_every_form_of_data_gives_the_same_rows(look, form):
    model = mlp()
    x, y = table(33)
    values, classes, results = look(model, form(x, y))
    same(values["1"], model[:2](x))
    same(values["output"], model(x).softmax(1))
    assert classes.tolist() == y.tolist()
    assert results.test_loss == pytest.approx(functional.cross_entropy(model(x), y).item(), rel=1e-5)
    assert results.test_accuracy == pytest.approx((model(x).argmax(1) == y).float().mean().item())
    assert results.ceiling == pytest.approx(np.log2(33))


def test_only_the_rows_of_a_loaders_sampler_are_used_and_each_once(look):
    model = mlp()
    x, y = table()
    values, *_ = look(model, DataLoader(TensorDataset(x, y), 2, sampler=SubsetRandomSampler([9, 4, 4, 2, 7, 30])))
    same(values["1"], model[:2](x[[2, 4, 7, 9, 30]]))


@pytest.mark.parametrize(
    ("forward", "form"),
    [
        (lambda m, a, b: m.net(a - b), lambda a, b, y: ((a, b), y)),
        (lambda m, a, b: m.net(a - b), TensorDataset),
        (lambda m, pair: m.net(pair[0] - pair[1]), lambda a, b, y: ((a, b), y)),
        (lambda m, b, a: m.net(a - b), lambda a, b, y: (UserDict(a=a, b=b), y)),
        (lambda m, batch: m.net(batch["a"] - batch["b"]), lambda a, b, y: {"a": a, "b": b, "y": y}),
        (lambda m, a: (m.net(a), a), lambda a, b, y: (a - b, y)),
        (lambda m, a: (a.sum(), m.net(a)), lambda a, b, y: (a - b, y)),
        (lambda m, a: {"features": a, "logits": m.net(a)}, lambda a, b, y: (a - b, y)),
        (lambda m, a: SimpleNamespace(logits=m.net(a)), lambda a, b, y: (a - b, y)),
        (lambda m, a: m.net(a).softmax(1), lambda a, b, y: (a - b, y)),
        (lambda m, a: m.net(a).log_softmax(1), lambda a, b, y: (a - b, y)),
        (lambda m, a: m.net[:2](a) @ m.net[2].weight.T + m.net[2].bias, lambda a, b, y: (a - b, y)),
        (lambda m, a: m.net(a), lambda a, b, y: ((a - b).long(), y)),
        (lambda m, a: m.net(a[0] - a[1]), lambda a, b, y: (torch.stack([a, b]), y)),
    ],
)
def test_every_way_of_calling_gives_the_same_output(look, forward, form):
    model = Function(forward, net=mlp())
    a, b = torch.randint(-3, 3, (2, 20, 4)).float()
    y = torch.arange(20) % 3
    values, _, results = look(model, form(a, b, y))
    same(values["output"], model.net(a - b).softmax(1))
    assert results.test_loss == pytest.approx(functional.cross_entropy(model.net(a - b), y).item(), rel=1e-5)


def test_a_resnets_layers_are_its_blocks_pooled(look):
    model = resnet().eval()
    x, y = torch.randn(12, 2, 5, 5), torch.arange(12) % 3  # as wide as it has channels
    values, _, results = look(model, (x, y))
    assert list(values) == ["relu", "stages.0.0", "stages.0.1", "stages.1.0", "output"]
    stage = model.stages[0](model.stem(x).relu())
    same(values["stages.0.1"], stage.mean((2, 3)))
    assert "pooled" in results.attrs["estimator"]

    assert list(look(model, (x, y), layers="stages.*")[0]) == ["stages.0", "stages.1", "output"]
    values, *_ = look(model, (x, y), layers=[model.stages[0], "stem"], pool=False)
    same(values["stages.0"], stage.flatten(1))
    same(values["stem"], model.stem(x).flatten(1))


class ConvNeXtBlock(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.mix = nn.Linear(channels, channels)

    def forward(self, x):
        return x + self.mix(self.conv(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("side", [3, 4, 5])
def test_a_lone_block_is_a_layer_and_its_channels_are_followed_through_permutations(side):
    model = Function(lambda m, x: m.block(x).mean((1, 2, 3)), block=ConvNeXtBlock(4))
    x = torch.randn(6, 4, side, side)
    arrays = ibrun.activations(model, x)
    assert list(arrays) == ["block", "output"]
    same(arrays["block"], model.block(x).mean((2, 3)))


def test_channels_that_cannot_be_found_are_asked_for():
    model = Function(lambda m, x: m.net(x).view(-1, 2, 3, 3).tanh(), net=nn.Linear(4, 18))
    x, _ = table(6)
    with pytest.raises(ibrun.UserError, match=r"which axis of tanh .* pool="):
        ibrun.activations(model, x)
    same(ibrun.activations(model, x, pool=lambda maps: maps.mean((2, 3)))["tanh"], model(x).mean((2, 3)))


def test_channels_are_found_wherever_they_stand(look):
    model = Function(
        lambda m, x: m.mix(m.conv(x).tanh().transpose(1, 2)).relu(), conv=nn.Conv1d(2, 6, 1), mix=nn.Linear(6, 6)
    )
    x = torch.randn(8, 2, 6)
    values, *_ = look(model, (x, torch.arange(8) % 2))
    same(values["tanh"], model.conv(x).tanh().mean(2))
    same(values["relu"], model(x).mean(1))


@pytest.mark.parametrize("length", [5, 8])
def test_a_transformers_layers_are_its_blocks_without_their_padding(look, length):
    model = Transformer().eval()
    tokens, y = sentences(16, length)
    values, *_ = look(model, (tokens, y), batch_size=8)
    assert list(values) == ["encoder.layers.0", "encoder.layers.1", "output"]
    alone = [model.encoder(model.embedding(row[row != 0, None]))[:, 0].mean(0) for row in tokens]
    same(values["encoder.layers.1"], torch.stack(alone))


@pytest.mark.parametrize("source", ["attention_mask", "padding_idx", "function", "packed"])
def test_padding_is_masked_in_batches_of_any_length(look, source):
    def forward(m, tokens, attention_mask=None):
        embedded = m.embedding(tokens)
        if source == "packed":
            embedded = pack_padded_sequence(embedded, (tokens != 0).sum(1), batch_first=True, enforce_sorted=False)
        return m.lstm(embedded)[1][0][0]

    def collate(pairs):
        padded = pad_sequence([row for row, _ in pairs], batch_first=True)
        mask = {"attention_mask": (padded != 0).long()} if source == "attention_mask" else {}
        return {"tokens": padded, "labels": torch.stack([label for _, label in pairs])} | mask

    embedding = nn.Embedding(9, 4, padding_idx=0 if source == "padding_idx" else None)
    model = Function(forward, embedding=embedding, lstm=nn.LSTM(4, 7, batch_first=True))
    pairs = [(row[row != 0], label) for row, label in zip(*sentences(12), strict=True)]
    mask = (lambda inputs: inputs["tokens"] != 0) if source == "function" else None
    values, *_ = look(model, DataLoader(pairs, 3, collate_fn=collate), mask=mask, head=False)
    same(values["lstm"], torch.stack([model.lstm(embedding(row))[0].mean(0) for row, _ in pairs]))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_sequence_is_pooled_at_its_first_or_last_real_position_or_by_a_function(look, side):
    model = Function(lambda m, tokens, attention_mask: m.embedding(tokens).tanh(), embedding=nn.Embedding(9, 4))
    tokens, y = sentences(12)
    tokens = tokens.flip(1) if side == "left" else tokens
    data = {"tokens": tokens, "attention_mask": tokens != 0, "labels": y}
    alone = [model(row[row != 0], None) for row in tokens]

    def largest(values, mask):
        return values.masked_fill(~mask[..., None], -1).amax(1)

    for pool, of_one, caption in [
        ("first", lambda each: each[0], "at the first position"),
        ("last", lambda each: each[-1], "at the last position"),
        (largest, lambda each: each.amax(0), "pooled by largest"),
    ]:
        values, _, results = look(model, data, pool=pool)
        same(values["tanh"], torch.stack([of_one(each) for each in alone]))
        assert caption in results.attrs["estimator"]


def test_a_decoder_is_pooled_with_its_own_mask():
    def forward(m, input_ids, attention_mask, decoder_input_ids, decoder_attention_mask):
        encoded = m.encoder(m.embedding(input_ids))
        return m.decoder(m.embedding(decoder_input_ids) + encoded[:, :1])

    model = Function(forward, embedding=nn.Embedding(9, 4), encoder=nn.Tanh(), decoder=nn.Tanh())
    source, target = sentences(12)[0], sentences(12)[0]
    data = {"input_ids": source, "attention_mask": source != 0}
    data |= {"decoder_input_ids": target, "decoder_attention_mask": target != 0}
    arrays = ibrun.activations(model, data)
    same(arrays["encoder"], torch.stack([model.embedding(row[row != 0]).tanh().mean(0) for row in source]))
    same(
        arrays["decoder"],
        torch.stack([each[row != 0].mean(0) for each, row in zip(model(**data), target, strict=True)]),
    )


def test_a_layer_of_another_length_takes_the_models_resized_mask_or_asks_for_one():
    def with_prompt(values):
        return functional.pad(values, (2, 0), value=1)

    def forward(m, tokens, attention_mask):
        keywords = {"attention_mask": with_prompt(attention_mask)} if m.tells else {}
        return m.body(m.embedding(with_prompt(tokens)), **keywords)

    model = Function(forward, embedding=nn.Embedding(9, 4), body=Function(lambda _, x, **__: x.tanh()), tells=True)
    tokens, _ = sentences(12)
    data = {"tokens": tokens, "attention_mask": (tokens != 0).long()}
    expected = torch.stack([model.embedding(with_prompt(row[row != 0])).tanh().mean(0) for row in tokens])
    same(ibrun.activations(model, data)["body"], expected)

    model.tells = False
    with pytest.raises(ibrun.UserError, match=r"does not fit the 7 positions of body.* mask="):
        ibrun.activations(model, data)
    arrays = ibrun.activations(model, data, mask=lambda inputs: {"b*": with_prompt(inputs["attention_mask"])})
    same(arrays["body"], expected)


def test_every_activation_is_a_layer_however_it_is_spelt(look):
    model = Function(
        lambda m, x: m.c(functional.relu(m.b(m.swish(m.a(x))))),
        a=nn.Linear(4, 5),
        swish=nn.Hardswish(inplace=True),
        b=nn.Linear(5, 6),
        c=nn.Linear(6, 3),
    )
    x, y = table()
    values, *_ = look(model, (x, y))
    assert list(values) == ["swish", "relu", "output"]
    same(values["swish"], functional.hardswish(model.a(x)))
    same(values["relu"], model.b(functional.hardswish(model.a(x))).relu())


def test_a_linear_network_has_its_linear_maps_as_layers(look):
    assert list(look(mlp(activation=nn.Identity), table())[0]) == ["0", "output"]


def test_a_layer_without_a_row_for_each_example_is_named_as_left_out(look):
    model = Function(lambda m, x: m.net(x * m.gate.sigmoid()), gate=nn.Parameter(torch.ones(4)), net=mlp())
    with pytest.warns(UserWarning, match="sigmoid is left out"):
        values, _, results = look(model, table())
    assert list(values) == ["net.1", "output"]
    assert "sigmoid is left out" in results.attrs["notes"]


@pytest.mark.parametrize("activation", [nn.Sigmoid, nn.GELU, nn.ELU, nn.SiLU, lambda: nn.LeakyReLU(0.3)])
def test_preactivation_bins_are_equal_before_any_activation(activation):
    model = mlp(activation=activation)
    x, y = table(300)
    results = ibrun.measure(model, (3 * x, y), estimator="preactivation", batch_size=300)
    cells = np.digitize(model[0](3 * x).detach().numpy(), np.linspace(-50, 50, 31))
    assert results.mi_xt[0, 0, 0] == pytest.approx(entropy_of_rows(cells), abs=1e-4)


@pytest.mark.parametrize("ending", [torch.sigmoid, lambda z: z.sigmoid().squeeze(1), lambda z: z])
def test_a_single_output_stands_for_two_classes(look, ending):
    model = Function(lambda m, x: ending(m.net(x) - m.middle), net=mlp(outputs=1), middle=0)
    x, _ = table()
    model.middle = model.net(x).mean().item()
    logits = model.net(x)[:, 0] - model.middle
    values, _, results = look(model, (x, (logits > 0).float()))
    assert list(values) == ["net.1", "output"]
    assert results.test_accuracy == 1
    assert results.test_loss == pytest.approx(functional.softplus(-logits.abs()).mean().item(), rel=1e-5)
    same(values["output"][:, 1], logits.sigmoid())


@pytest.mark.parametrize("model", [mlp(nn.ReLU(), outputs=5), mlp(outputs=20), mlp(nn.Sigmoid())])
def test_features_are_not_taken_for_logits(look, model):
    x, y = table()
    values, _, results = look(model, (x, y))
    assert len(values) == 2  # an activation that is the output is not counted twice
    same(list(values.values())[-1], model(x))
    assert np.isnan(results.test_accuracy)
    assert "head=True" in results.attrs["notes"]
    assert np.isfinite(look(model, (x, y), head=True)[2].test_accuracy)


def test_targets_of_any_kind_become_classes(look):
    x, y = table(40)
    model = mlp(outputs=1)
    quantity = torch.randn(40)
    ranks = quantity.argsort().argsort()
    assert look(model, (x, quantity))[1].tolist() == (ranks // 4).tolist()
    assert look(model, (x, ranks), classes=4)[1].tolist() == (ranks // 10).tolist()
    assert look(model, (x, [["a", "b", "c"][each] for each in y]))[1].tolist() == y.tolist()
    for data in (x, (x, x)):
        with pytest.warns(UserWarning, match=r"I\(T;Y\) is NaN"):
            results = look(model, data)[2]
        assert results.mi_ty.isnull().all()
        assert results.mi_xt.notnull().all()


def test_whole_numbers_are_cut_unless_they_number_classes(look):
    x, _ = table(300)
    prices = 1000 + 7 * torch.arange(300)
    assert look(mlp(outputs=20), (x, prices))[1].tolist() == (torch.arange(300) // 30).tolist()
    assert len(set(look(mlp(nn.Tanh(), outputs=20), (x, torch.arange(300) % 47))[1])) == 47
    assert len(set(look(mlp(outputs=400), (x, torch.randperm(400)[:300]))[1])) == 300


def test_examples_labelled_minus_100_are_left_out(look):
    model = mlp()
    x, y = table(40)
    y[:9] = -100  # which is all of the first batch
    values, classes, results = look(model, (x, y), batch_size=8)
    same(values["1"], model[:2](x[9:]))
    assert classes.tolist() == y[9:].tolist()
    assert results.test_loss == pytest.approx(functional.cross_entropy(model(x), y).item(), rel=1e-5)
    assert ibrun.estimate(x, y, "binning") == ibrun.estimate(x[9:], y[9:], "binning")


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_label_is_refused_with_its_row(missing):
    x, _ = table(6)
    words = ["a", "b", "a", "b", missing, "a"]
    for data in ((x, words), list(zip(x, words, strict=True))):
        with pytest.raises(ibrun.UserError, match="row 4 of data is missing"):
            ibrun.measure(mlp(), data)
    with pytest.raises(ibrun.UserError, match="row 4 of the labels is missing"):
        ibrun.estimate(x, words)
    with pytest.raises(ibrun.UserError, match="rows 4 to 5 of data"):
        ibrun.measure(mlp(), list(zip(x, words, strict=True)), batch_size=4)


def test_an_input_of_nan_is_refused_with_its_row_unless_the_model_fills_it(look):
    x, y = table()
    x[41, 2] = np.nan
    with pytest.raises(ibrun.UserError, match="Row 41 of data"):
        look(mlp(), (x, y))
    model = Function(lambda m, x: m.net(x.nan_to_num()), net=mlp())
    same(look(model, (x, y))[0]["output"], model(x).softmax(1))


def test_an_own_estimator_gets_the_arrays_that_activations_returns():
    def spread(activations, labels, power):
        return float(activations[labels == 1].std() ** power), 0.5

    model = mlp()
    x, y = table()
    arrays = ibrun.activations(model, DataLoader(TensorDataset(x, y), 7, shuffle=True))
    same(arrays["1"], model[:2](x))
    results = ibrun.measure(model, (x, y), estimator=spread, power=2).squeeze()
    assert results.attrs["estimator"] == "spread(power=2)"
    for found, values in zip(results.mi_xt, arrays.values(), strict=True):
        assert found == pytest.approx(values[1::3].var(), rel=1e-4)
        assert found == pytest.approx(ibrun.estimate(values, y, partial(spread, power=2)).mi_xt, rel=1e-4)
    with pytest.raises(ibrun.UserError, match="power"):
        ibrun.measure(model, (x, y), estimator=spread)


def test_threads_that_measure_one_model_get_its_values_and_leave_the_random_state():
    def forward(m, x):
        time.sleep(0.001)  # lets the other thread run
        return m.net(x)

    model = Function(forward, net=nn.Sequential(nn.Dropout(), mlp()))
    inputs = [table(8)[0], table(8)[0]]
    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda x: ibrun.activations(model, x, batch_size=2), inputs))
    assert torch.equal(torch.get_rng_state(), state)
    assert model.training
    for arrays, x in zip(found, inputs, strict=True):
        same(arrays["net.1.1"], model.net[1][:2](x))


def test_a_stochastic_layer_gets_no_estimate_that_counts_its_noise():
    model = Function(
        lambda m, x: m.after(0 * m.before(x) + torch.randn(len(x), 4)), before=mlp(outputs=4), after=mlp()
    )  # all that follows the noise has I(X;T) = 0
    with pytest.warns(UserWarning, match="NaN for after.1, output, whose values are random"):
        results = ibrun.measure(model, table(600), batch_size=600).squeeze()
    assert results.mi_xt.isnull().values.tolist() == [False, True, True]
    assert results.mi_xt_lower.isnull().values.tolist() == [False, True, True]
    assert results.mi_ty.max() < 0.02


def test_known_information_is_found_through_pooling():
    """Each image is ±1 plus a pattern whose mean is 0, so under noise of variance 1 the pooled layer has 0.486 bits."""
    y = torch.arange(4000) % 2
    pattern = torch.randn(4000, 1, 3, 3)
    x = (2.0 * y - 1).view(-1, 1, 1, 1) + pattern - pattern.mean((2, 3), keepdim=True)
    results = ibrun.measure(nn.Identity(), (x, y), batch_size=1000, variance=1.0).squeeze()
    for name in ("mi_xt", "mi_xt_lower", "mi_ty"):
        assert results[name] == pytest.approx(0.48594, abs=0.04)


def test_no_feature_map_outlives_its_batch(look):
    alive = weakref.WeakSet()
    most = []

    class Marker:
        """Lives as long as the tensor that it is put on."""

    def forward(m, x):
        for _ in range(6):
            x = m.conv(x).tanh()
            x.marker = Marker()
            alive.add(x.marker)
        most.append((len(x), len(alive)))
        return x

    values, *_ = look(Function(forward, conv=nn.Conv2d(2, 2, 1)), (torch.randn(64, 2, 4, 4), torch.arange(64) % 2))
    assert [each.shape for each in values.values()] == [(64, 2)] * 6
    assert max(count for size, count in most if size == 32) <= 3  # the outputs of a trial and of two batches


class SequenceFirst(nn.Module):
    """A residual block on sequences, and a recurrent layer, whose values have the examples second."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.embed = nn.Linear(inputs // 2, 4)
        self.block = nn.TransformerEncoderLayer(4, 2, 6, dropout=0)
        self.gru = nn.GRU(4, 5)
        self.head = nn.Linear(5, classes)

    def forward(self, x):
        sequence = torch.tanh(self.embed(x.view(len(x), 2, -1).transpose(0, 1)))
        return self.head(self.gru(self.block(sequence))[0][-1])


def test_a_module_has_the_same_layers_in_a_run_as_in_measure():
    inputs, labels = table()
    data = Dataset(inputs.numpy(), one_hot(labels.numpy(), 3), tuple("abc"))
    model = OwnModule(function=SequenceFirst, keywords={}).build(data)
    module = model.new_module(seed=0)
    expected = ibrun.activations(module, (inputs, labels), pool=False)
    assert [layer.name for layer in model.measured_layers] == list(expected) == ["tanh", "block", "gru", "output"]

    tensors = [tensor[None] for tensor in state_of(module).values()]
    output = model.stacked("cpu").forward(tensors, inputs[None], training=False, hidden=True)
    for values, name in zip(output.hidden, ["tanh", "block", "gru"], strict=True):
        np.testing.assert_allclose(values[0].detach(), expected[name], atol=1e-5)


def test_a_linear_module_has_its_linear_maps_as_layers_in_a_run_too():
    def linear(inputs, classes):
        return nn.Sequential(nn.Linear(inputs, 7), nn.Linear(7, classes))

    inputs, labels = table()
    data = Dataset(inputs.numpy(), one_hot(labels.numpy(), 3), tuple("abc"))
    layers = OwnModule(function=linear, keywords={}).build(data).measured_layers
    assert [(layer.name, layer.units) for layer in layers] == [("0", 7), ("output", 3)]


def test_a_measured_model_is_not_said_to_have_learned():
    assert ibrun.summary(ibrun.measure(mlp(), table(), estimator="binning")).learned.isna().all()


def test_annotations_may_name_what_is_never_imported():
    class Annotated(nn.Linear):
        def forward(self, inputs: Undefined) -> Undefined:  # noqa: F821
            return super().forward(inputs)

    assert ibrun.activations(Annotated(4, 3), table())["output"].shape == (48, 3)
