"""Users' tables, .npz and .mat files."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from ibrun.datasets import twelve_bit
from ibrun.datasets.load import load_dataset
from ibrun.errors import UserError

CLEAN = "size,flag,kind\n1200.5,0,cat\n-0.25,1,dog\n3,1,cat\n3,1,dog\n"
SIZES = np.array([1200.5, -0.25, 3, 3])
INPUTS = np.c_[(SIZES - SIZES.mean()) / SIZES.std(), [0, 1, 1, 1]]


def load(path, label=None, **keys):
    return load_dataset({"name": "file", "path": path, "label": label, **keys}, seed=0)


@pytest.fixture
def table(tmp_path):
    def read(text, label="kind", **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "t.csv", label, **options)

    return read


@pytest.fixture
def npz(tmp_path):
    def read(label=None, **arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return load(tmp_path / "a.npz", label)

    return read


def with_column(*cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip(cells, CLEAN.splitlines(), strict=True))


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal comma": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "grouped digits": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted decimal comma": CLEAN.replace("1200.5", '"1200,5"').replace("-0.25", '"-0,25"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "padding": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("kind", "Kind").replace("3,1,cat", "3,1,CAT."),
    "empty rows and columns": "\n,,,,\n" + "".join(f",{line},\n,,,,\n\n" for line in CLEAN.splitlines()),
    "title": 'Pets; by size\n"Two\nlines",,\nLabel,kind\n\n' + CLEAN,
    "index": with_column("", 7, 0, 2, 5),
    "index saved twice": with_column("Unnamed: 0", 0, 1, 2, 3),
    "id": with_column("id", 1, 2, 3, 4),
    "names": with_column("name", "Tom", "Rex", "Kit", "Bo"),
    "doubled tabs": CLEAN.replace(",", "\t").replace("3\t", "3\t\t"),
    "write.table": '"size" "flag" "kind"\n"1" 1200.5 0 "cat"\n"2" -0.25 1 "dog"\n"3" 3 1 "cat"\n"4" 3 1 "dog"\n',
    "savetxt": "# " + CLEAN.replace(",", " "),
    "text for a flag": CLEAN.replace(",0,", ",no,").replace(",1,", ",yes,"),
    "formats": CLEAN.replace("1200.5,0", '"$1,200.50",FALSE').replace("-0.25", "−25%"),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_tables_equal_the_clean_one(table, form):
    data = table(FORMS[form])
    np.testing.assert_allclose(data.inputs, INPUTS, rtol=1e-6)
    assert data.inputs.flags.c_contiguous and not data.exhaustive
    assert (data.classes, data.labels.tolist()) == (("cat", "dog"), [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-0.25", "\nbig"), "row 6, column 'size': 'big'"),
        (CLEAN.replace("size", "name,size").replace("\n", "\nx,") + "3,1,cat\nTotal,9,4,cat", "row 7.*summary"),
        (CLEAN.replace("-0.25", "big"), "row 3, column 'size': 'big' is not a number"),
        (CLEAN.replace("-0.25", "inf"), "row 3, column 'size': 'inf'"),
        (CLEAN.replace("1,dog", "1,", 1), "row 3, column 'kind': the label is missing"),
        (CLEAN.replace("-0.25", '"-0,25"'), "row 3.*decimal comma"),
        (CLEAN.replace("-0.25", "-0,25"), "row 3, column 4: a value in a column without a name"),
        (CLEAN + "1,1,cat\n" * 200 + "1,5,1,cat\n", "row 206: 4 cells"),
        (CLEAN + "1206.25,3,Total\n", "row 6.*summary"),
        (CLEAN + '1,1,"cat\n', "unclosed quote"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'. Its columns are 'size', 'flag', 'sort'"),
        (CLEAN.replace("flag", "kind"), "2 columns called 'kind'"),
        (CLEAN.partition("\n")[2], "no header row"),
        (CLEAN.replace("dog", "cat"), "at least two classes"),
        (CLEAN.replace("dog", "A").replace("cat", "a"), "almost the same"),
        (CLEAN.replace("dog", "1.5").replace("cat", "2"), "'1.5' is a measurement"),
        (CLEAN.replace("cat", "café").encode("cp1252"), "row 2: the byte 0xE9 is not UTF-8"),
        (CLEAN + "1,1,cat\n" * 200 + "1\x002,1,cat\n", "row 206: the byte 0x00"),
        (b"\xef\xbb\xbf" + (CLEAN + "1,1,cat\r\n" * 5000).encode() + b"\xb51,1,cat", "row 5006: .* not UTF-8"),
        ("a,kind\n" + "".join(f"1,{i}\n" for i in range(30)), "30 different labels in 30 rows"),
        ("a,kind\n" + "".join(f"1,{i % 1001}\n" for i in range(3000)), "1001 different labels"),
        ("a,kind\n", "no examples"),
        (",kind\n0,cat\n1,dog\n", "no header row|no feature"),
        ("\n", "is empty"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_tables_name_the_cause(table, text, message):
    with pytest.raises(UserError, match=message):
        table(text)


@pytest.mark.parametrize(("mark", "larger"), [(".", "comma"), (",", "point")])
def test_ambiguous_decimal_mark_needs_the_setting(table, mark, larger):
    text = f"a;kind\n5;cat\n1{mark}234;dog\n"
    with pytest.raises(UserError, match=r"row 3, column 'a'.*1\.234 or 1234.*dataset\.decimal"):
        table(text)
    for decimal in ("point", "comma"):
        assert table(text, decimal=decimal).inputs[1, 0] == pytest.approx(1 if decimal == larger else -1)


def test_decimal_mark_first_seen_far_down(table):
    data = table("a;kind\n" + "1;cat\n2;dog\n" * 200 + "1,5;cat\n")
    assert data.inputs[-1, 0] == pytest.approx(0, abs=1e-6)


def test_ignored_columns(table):
    np.testing.assert_allclose(table(with_column("ID", *"abcd"), ignore=["id"]).inputs, INPUTS, rtol=1e-6)
    with pytest.raises(UserError, match=r"dataset\.ignore: t\.csv has no column 'id'"):
        table(CLEAN, ignore=["id"])


def test_label_column_by_its_usual_name(table):
    assert table("x,y,Class\n0,1,10\n1,0,9\n1,1,9.0\n", label=None).classes == ("9", "10")
    assert table("0,1,2\n0,1,5\n1,0,6\n", label="2").classes == ("5", "6")
    for text in (CLEAN, "x,y,kind\n0,1,2\n1,0,3\n"):
        with pytest.raises(UserError, match=r"dataset\.label=NAME"):
            table(text, label=None)


def test_constant_and_huge_columns_stay_finite(table):
    data = table("a,b,kind\n0.1,1e300,p\n0.1,-1e300,q\n0.1,0,q\n")
    np.testing.assert_allclose(data.inputs, np.c_[[0, 0, 0], [1.5**0.5, -(1.5**0.5), 0]], atol=1e-6)


@pytest.mark.parametrize("task", [twelve_bit.symmetric(), twelve_bit.symmetric_soft(12)], ids=["hard", "soft"])
def test_the_authors_mat_layout(tmp_path, task):
    savemat(tmp_path / "task.mat", {"F": task.inputs.astype(np.uint8), "y": task.targets[None, :, 1]})
    data = load(tmp_path / "task.mat")
    assert data.exhaustive and data.soft == task.soft and (data.inputs == task.inputs).all()
    np.testing.assert_allclose(data.targets, task.targets, atol=1e-7)


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, 0, 1],
        [-1.0, 1, -1, 1],
        [[3], [7], [3], [7]],
        [False, True] * 2,
        [*"pqpq"],
        [b"p", b"q"] * 2,
        np.eye(2)[[0, 1, 0, 1]],
    ],
)
def test_npz_labels(npz, y):
    data = npz(X=np.c_[SIZES, [0, 1, 1, 1]], y=y)
    np.testing.assert_allclose(data.inputs, INPUTS, rtol=1e-6)
    np.testing.assert_array_equal(data.targets, np.eye(2)[[0, 1, 0, 1]])


def test_npz_images(npz):
    images = np.random.default_rng(0).integers(256, size=(6, 3, 5, 7), dtype=np.uint8)
    y = np.arange(6) % 2
    for x in (images, images.transpose(0, 2, 3, 1), images / 255):
        data = npz(x_train=x[:4], y_train=y[:4], x_test=x[4:], y_test=y[4:])
        assert (data.image_shape, data.n_test) == ((3, 5, 7), 2)
        np.testing.assert_allclose(data.inputs, images.reshape(6, -1) / 255, rtol=1e-6)
    assert npz(label="parity", images=images[:, 0], parity=y).image_shape == (1, 5, 7)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.eye(2), "y": np.array([{}, {}])}, "pickled"),
        ({"x": np.eye(2), "z": [0, 1]}, r"holds the label: it has \['x', 'z'\]"),
        ({"x": np.eye(2), "y": [0, 1, 1]}, r"shape \(2, 2\) and the labels have shape \(3,\)"),
        ({"x": [[0, 1], [np.inf, 0]], "y": [0, 1]}, "row 1, column 0"),
        ({"x": np.eye(2), "y": [0, np.nan]}, "row 1.*missing"),
        ({"x": np.eye(2), "y": [0.5, 2.5]}, "measurement"),
        ({"x": np.eye(2), "y": [[1, 0], [1, 1]]}, "row 1.*not probabilities"),
        ({"x": ["a", "b"], "y": [0, 1]}, "real numbers"),
        ({"x": np.eye(2), "y": [0, 1], "x_test": np.eye(2)}, "y_test"),
        ({"x": np.eye(2), "y": [0, 1], "test_stuff": np.eye(2)}, "test_stuff"),
        ({"x": np.eye(2), "y": [[1, 0], [1, 0]]}, "two classes"),
        ({"x": np.full((2, 2, 2), np.nan), "y": [0, 1]}, "row 0, column 0"),
    ],
)
def test_bad_arrays_name_the_cause(npz, arrays, message):
    with pytest.raises(UserError, match=message):
        npz(**arrays)


@pytest.mark.parametrize("content", ["", CLEAN * 5], ids=["empty", "text"])
@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.xlsx", "a.parquet"])
def test_files_of_another_format(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match="Save"):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.arff", b"@relation pets\n@attribute size numeric\n@attribute kind {p,q}\n@data\n1,p\n2,q\n3,?\n"),
        ("a.jsonl", b'{"size": 1, "label": "p"}\n{"size": 2, "label": "q"}\n'),
        ("a.xls", b"\xd0\xcf\x11\xe0"),
        ("a.npz.gz", gzip.compress(b"PK\x03\x04\x14\x00")),
    ],
    ids=["arff", "jsonl", "xls", "npz.gz"],
)
def test_a_format_that_is_not_read_gets_the_list_of_those_that_are(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=r"read as delimited text.*save it as CSV"):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv.gz", lambda frame, path: frame.to_csv(path)),
        ("t.xlsx", lambda frame, path: frame.to_excel(path, startrow=2, startcol=1)),
        ("t.parquet", lambda frame, path: frame.astype({"kind": "category", "flag": "Int8"}).to_parquet(path)),
    ],
    ids=["gzip", "excel", "parquet"],
)
def test_other_table_formats(tmp_path, name, save):
    frame = pd.DataFrame({"size": SIZES, "flag": [0, 1, None, 1], "kind": ["cat", "dog"] * 2})
    frame["seen"] = pd.date_range("2020-01-01", periods=4)
    save(frame, tmp_path / name)
    data = load(tmp_path / name, "kind")
    np.testing.assert_allclose(data.inputs, INPUTS, rtol=1e-6)
    assert (data.classes, data.labels.tolist()) == (("cat", "dog"), [0, 1, 0, 1])


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "t.xlsx").write_bytes(b"")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UserError, match=r"\.\[excel\]"):
        load(tmp_path / "t.xlsx")


def test_cut_off_gzip(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(UserError, match="not a whole gzip file"):
        load(tmp_path / "t.csv.gz")


@pytest.mark.parametrize(
    "names",
    ["x y test_x test_y", "X_train Y_train X_test Y_test", "trainX trainY testX testY", "images labels x_test y_test"],
)
def test_names_of_a_fixed_split(npz, names):
    arrays = [[0.0, 1, 1], [0, 1, 1], [1.0, 0], [1, 0]]
    data = npz(**dict(zip(names.split(), arrays, strict=True)), x_val=[0])
    assert (data.n_test, data.labels.tolist()) == (2, [0, 1, 1, 1, 0])
    assert "Not used: 'x_val'" in data.notes[0] and "2 of them repeat a training input" in data.notes[-1]


def test_chosen_arrays_take_their_own_test_split(tmp_path):
    arrays = {"emb": [0.5, 1], "x": [1, 1], "y": [0, 1], "coarse": [1, 0], "emb_test": [0.5], "y_test": [0]}
    np.savez(tmp_path / "a.npz", **arrays)
    assert load(tmp_path / "a.npz", inputs=["emb"]).inputs.ravel().tolist() == [-1, 1, -1]
    with pytest.raises(UserError, match="coarse_test"):
        load(tmp_path / "a.npz", "coarse", inputs=["emb"])
    with pytest.raises(UserError, match="both inputs and labels"):
        load(tmp_path / "a.npz", inputs=["y"])


@pytest.mark.parametrize("index", [["size"], ["kind"], ["flag", "kind"]], ids=str)
def test_what_pandas_saved_as_the_index_of_a_parquet_file_is_a_column(tmp_path, index):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.set_index(index).to_parquet(tmp_path / "t.parquet")
    data = load(tmp_path / "t.parquet", "kind", inputs=["size", "flag"])
    np.testing.assert_allclose(data.inputs, INPUTS, rtol=1e-6)
    assert data.labels.tolist() == [0, 1, 0, 1]


def test_a_parquet_index_adds_no_row_numbers_and_no_second_copy_of_a_column(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    for saved in (frame.set_axis([7, 2, 2, 5]), frame.set_axis(list("abcd")), frame.set_index("size", drop=False)):
        saved.to_parquet(tmp_path / "t.parquet")
        np.testing.assert_allclose(load(tmp_path / "t.parquet", "kind").inputs, INPUTS, rtol=1e-6)


def test_a_key_keeps_a_feature_of_an_array_that_counts(tmp_path, table):
    np.savez(tmp_path / "a.npz", x=np.c_[np.arange(50), np.arange(50) % 3], y=np.arange(50) % 2)
    assert "dataset.keep_ids=true" in load(tmp_path / "a.npz").notes[1]
    assert load(tmp_path / "a.npz", keep_ids=True).inputs.shape == (50, 2)
    with pytest.raises(UserError, match=r"For a table, list the columns in dataset\.inputs"):
        table(CLEAN, keep_ids=True)
