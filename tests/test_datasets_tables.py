"""Which rows and columns of a table are used, and how."""

import csv
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibrun.datasets.files import DataFile
from ibrun.errors import UserError

ROWS = 60
GENERATOR = np.random.default_rng(0)
NOISE = GENERATOR.normal(size=(ROWS, 2)).round(2)
STANDARD = (NOISE - NOISE.mean(axis=0)) / NOISE.std(axis=0)
COUNTER = np.arange(1, ROWS + 1)
SORTED_BY_CLASS = pd.DataFrame({"a": NOISE[:, 0], "b": NOISE[:, 1], "label": np.repeat(["n", "y"], ROWS // 2)})


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(table, **keys):
        path.write_bytes((table if isinstance(table, str) else table.to_csv(index=False)).encode())
        return DataFile(path=path, **keys).read()

    return read


def beside(name, values):
    return SORTED_BY_CLASS.assign(**{name: values})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", COUNTER + 891),
        ("rownames", COUNTER * 3),
        ("X", COUNTER),
        ("X", GENERATOR.permutation(ROWS)),
        ("X", np.r_[1, COUNTER[:-1]]),
        ("id", np.r_[1, COUNTER[:-1]]),
        ("sample_id", [f"s{number}" for number in COUNTER]),
        ("comment", [f"Seen by {number}" for number in COUNTER]),
    ],
)
def test_ids_are_left_out(read, name, values):
    data = read(beside(name, values))
    np.testing.assert_allclose(data.inputs, STANDARD, atol=1e-6)
    assert data.notes[1] == "Inputs from 2 columns: 'a', 'b'."
    assert data.notes[2].startswith("Left out") and name in data.notes[2]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", COUNTER + 1950),
        ("length", np.sort(NOISE[:, 0])),
        ("height", np.sort(GENERATOR.integers(150, 200, ROWS))),
        ("salary", GENERATOR.choice(10**5, ROWS, replace=False)),
        ("glycemic index", GENERATOR.integers(10, 100, ROWS)),
        ("acid", GENERATOR.integers(10, 100, ROWS)),
        ("grid step", COUNTER % 30),
        ("shop_id", COUNTER % 4),
        ("key", COUNTER % 12),
        ("NO", COUNTER**2 % 211),
        ("row", COUNTER % 15),
    ],
)
def test_real_features_are_kept(read, name, values):
    np.testing.assert_allclose(read(beside(name, values)).inputs[:, 2], (values - values.mean()) / values.std(), 1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("case", COUNTER + 500),
        ("customer", COUNTER**2 + 1000),
        ("patient_id", COUNTER // 4),
        ("code", COUNTER > 30),
        ("answer", np.repeat(["no", "yes"], 30)),
    ],
)
def test_a_column_that_may_give_the_label_away_needs_a_decision(read, name, values):
    table = beside(name, values)
    with pytest.raises(UserError, match=rf"'dataset.ignore=\[{name}\]'.*dataset\.inputs"):
        read(table)
    assert read(table, ignore=[name]).inputs.shape == (ROWS, 2)
    np.testing.assert_allclose(read(table, inputs=[name, "b"]).inputs[:, 1], STANDARD[:, 1], atol=1e-6)


def test_the_label_is_never_an_input(read):
    with pytest.raises(UserError, match="lists the label"):
        read(SORTED_BY_CLASS, inputs=["a", "label"])
    price = GENERATOR.normal(size=ROWS)
    table = pd.DataFrame({"size": GENERATOR.normal(size=ROWS), "cost": price, "label": price})
    with pytest.raises(UserError, match=r"'cost': this column repeats the label.*\n.*ignore=\[cost\]"):
        read(table, classes=3)
    assert np.bincount(read(table, ignore=["cost"], classes=3).labels).tolist() == [20, 20, 20]


def test_categories_and_missing_values(read):
    data = read("colour,n,doors,label\n" + "red,1,2,p\nblue,?,4,q\n,3,more,q\nRED ,NA,2,q\nblue,1,more,p\n" * 2)
    colours = [[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
    doors = np.eye(3)[[0, 1, 2, 0, 2]]
    np.testing.assert_allclose(data.inputs[:5], np.c_[colours, [-0.5, -0.5, 2, -0.5, -0.5], doors], atol=1e-6)
    assert "'colour' (3), 'doors' (3)" in data.notes[2] and "4 in 'n'" in data.notes[3]


def test_numbers_with_units_are_not_categories(read):
    with pytest.raises(UserError, match="row 2, column 'weight': '1 kg' is not a number"):
        read(beside("weight", [f"{number % 20} kg" for number in COUNTER]))


@pytest.mark.parametrize("codes", [1, 15])
def test_a_code_among_numbers_is_not_a_number(read, codes):
    cells = [f"{2012 + number}FAIL" if number <= codes else str(number % 40) for number in COUNTER]
    with pytest.raises(UserError, match="row 2, column 'result': '2013FAIL' is not a number"):
        read(beside("result", cells))


def test_a_word_such_as_total_is_no_summary_in_a_column_that_is_not_used(read):
    table = beside("company", ["Shell"] * (ROWS - 1) + ["Total"])
    for keys in ({"ignore": ["company"]}, {"inputs": ["a", "b"]}):
        np.testing.assert_allclose(read(table, **keys).inputs, STANDARD, atol=1e-6)


@pytest.mark.parametrize("features", [NOISE, COUNTER[:, None] % [3, 4], np.where(NOISE > 0, "red", "blue")])
@pytest.mark.parametrize("roles", [",,class", "feature,feature,class"])
def test_rows_of_types_and_roles_under_the_header_are_named(read, features, roles):
    examples = SORTED_BY_CLASS.assign(a=features[:, 0], b=features[:, 1]).to_csv(index=False, header=False)
    text = f"a,b,kind\nc,c,d\n{roles}\n{examples}"
    with pytest.raises(UserError, match="rows 1 to 3 hold no example"):
        read(text, label="3")
    with pytest.raises(UserError, match=r"row 2 \('d'\), row 3 \('class'\)"):
        read(text, label="kind")


def test_a_first_example_that_is_alone_in_its_class_is_read_once_the_header_is_confirmed(read):
    table = SORTED_BY_CLASS.assign(label=["rare", *SORTED_BY_CLASS.label[1:]])
    with pytest.raises(UserError, match=r"row 2 \('rare'\).*dataset\.header=true"):
        read(table)
    assert read(table, header=True).classes == ("n", "rare", "y")


def test_one_message_for_all_faulty_columns(read):
    table = SORTED_BY_CLASS.assign(c=1).astype(str)
    table.loc[5, "a"] = "1.2x"
    table.loc[7:30, "b"] = "broken"
    with pytest.raises(UserError, match=r"(?s)row 7, column 'a'.*row 9, column 'b'.*ignore=\[c,a,b\]"):
        read(table, ignore=["c"])


@pytest.mark.parametrize("labels", [["setosa", "virginica"], ["y", "n"], ["n", "y"], ["target", "other"]])
def test_no_row_of_a_table_without_a_header_is_lost(read, labels):
    text = SORTED_BY_CLASS.assign(label=np.repeat(labels, 30)).to_csv(index=False, header=False)
    for keys in ({}, {"label": "3"}, {"header": False}):
        data = read(text, **keys)
        np.testing.assert_allclose(data.inputs, STANDARD, atol=1e-6)
        assert data.classes[data.labels[0]] == labels[0]


def test_a_table_of_letters_without_a_header(read):
    letters = pd.DataFrame(GENERATOR.choice(list("ynp"), size=(ROWS, 4)))
    text = "p,y,n,n\n" + letters.to_csv(index=False, header=False)
    with pytest.raises(UserError, match=r"no header row.*dataset\.label=1 to dataset\.label=4"):
        read(text)
    assert read(text, label="1").inputs.shape == (ROWS + 1, 9)


def test_a_first_row_that_may_be_either(read):
    text = SORTED_BY_CLASS.to_csv(index=False, header=["400", "410", "species"])
    with pytest.raises(UserError, match=r"Is row 1 of t\.csv a header.*dataset\.header=false"):
        read(text, label="3")
    assert len(read(text, label="3", header=False).inputs) == ROWS + 1
    assert len(read(text, label="3", header=True).inputs) == len(read(text, label="species").inputs) == ROWS


@pytest.mark.parametrize("header", ["", "a b label"])
def test_numpy_savetxt(read, tmp_path, header):
    np.savetxt(tmp_path / "saved", np.c_[NOISE, COUNTER % 2], header=header)
    data = read((tmp_path / "saved").read_text(), label=None if header else "3")
    np.testing.assert_allclose(data.inputs, STANDARD, atol=1e-6)
    assert data.classes == ("0", "1")


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    missing=st.sampled_from(["NA", "?", "nan", ""]),
    title=st.sampled_from(["", "Survey\n\n", "Survey, second part\n"]),
    header=st.booleans(),
    index=st.booleans(),
)
def test_every_way_of_saving_gives_the_same_data(
    read, seed, separator, decimal, quoting, line_end, missing, title, header, index
):
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(30, 3)).round(2)
    numbers[generator.integers(30, size=3), 1] = np.nan
    table = pd.DataFrame(numbers, columns=["a", "b", "c"])
    table["colour"] = generator.permutation(["dark red", "green", "y"] * 10)
    table["label"] = generator.permutation(["y", "n"] * 15)
    if separator == " ":
        missing = missing or "NA"
        title = ""
        index = index and not header
        decimal = "."

    options = {"sep": separator, "quoting": quoting, "lineterminator": line_end, "na_rep": missing}
    text = title + table.to_csv(header=header, index=index, decimal=decimal, **options)
    data = read(text, label=None if header else str(5 + index))
    assert data.checksum == read(table).checksum


PIECES = [*',;\t "\n\n\n#-.\0', "1", "0", "2,5", "1e999", "NA", "label", "y", "id", "é", "TRUE", "Total", "9" * 30]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from(PIECES)), max_size=12),
    st.integers(0, 60),
    st.sampled_from([None, True, False]),
    st.sampled_from([None, "2", "label"]),
)
def test_a_damaged_table_is_read_or_refused_with_a_message(read, insertions, length, header, label):
    text = "a,b,label\n1.5,0,p\n2,1,q\n3,1,p\n-4,0,q\n5,1,p\n6,1,q\n"[:length]
    for position, piece in insertions:
        text = text[:position] + piece + text[position:]
    with suppress(UserError):
        data = read(text, label=label, header=header)
        assert np.isfinite(data.inputs).all() and (data.targets.sum(axis=1) == 1).all()
