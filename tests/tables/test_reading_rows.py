"""Tables as people save them give the clean file's rows, or a message with the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsys import InputError
from fedsys.data import Data
from fedsys.data.readers.cells import find_mark, parse_number
from fedsys.data.readers.sheet import list_features
from fedsys.data.table import Table


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "âge": rng.integers(20, 80, 60).astype(float),
        "income": rng.uniform(500, 90_000, 60).round(2),
        "city": rng.choice(["Köln", "Oslo", "São Paulo"], 60),
        "smokes": rng.random(60) < 0.5,
        "y": rng.choice(["ill", "well"], 60),
    }
    frame = pd.DataFrame(columns)
    frame.loc[[3, 9], "âge"] = frame.loc[5, "city"] = None
    return frame


def load(path="t.csv", targets="classes", unsplit="split", **settings):
    return Table(path=path, **{"target": "y"} | settings).load(0, unsplit, targets)


def save(frame, **options):
    frame.to_csv("t.csv", **{"index": False} | options)


def wrap(frame, before="", after=""):
    Path("t.csv").write_text(before + frame.to_csv(index=False) + after, "utf-8")


def test_the_features_are_those_that_pandas_makes(frame):
    save(frame)
    dataset = load(unsplit="train")
    filled = frame.drop(columns="y").fillna({"city": ""})
    expected = pd.get_dummies(filled, prefix_sep="=").astype(np.float32)
    np.testing.assert_array_equal(dataset.train.pixels, expected[list_features(dataset.columns)])
    assert [dataset.classes[label] for label in dataset.train.labels] == list(frame.y)


def save_workbook(frame):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="read me")
        frame.to_excel(book, sheet_name="rows", startrow=2, startcol=1)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


WAYS = {
    "bom": lambda f: save(f, encoding="utf-8-sig", lineterminator="\r\n"),
    "german": lambda f: save(f, sep=";", decimal=",", encoding="cp1252"),
    "thousands": lambda f: save(f.assign(income=f.income.map("{:,.2f}".format))),
    "german thousands": lambda f: save(f.assign(income=f.income.map(german)), sep=";"),
    "utf-16": lambda f: save(f, sep="\t", encoding="utf-16"),
    **{gap: lambda f, gap=gap: save(f, na_rep=gap) for gap in ("NA", "?", "#N/A", "null")},
    "index": lambda f: save(f, index=True),
    "index twice": lambda f: save(f.reset_index(names="Unnamed: 0"), index=True),
    "row names": lambda f: save(f, index=True, index_label=False),
    "id": lambda f: save(f.assign(PatientID=[f"P{n * 7}" for n in range(60)])),
    "padded": lambda f: save(f.rename(columns=" {} ".format).rename(columns={" y ": "Y"})),
    "yes": lambda f: save(f.assign(smokes=f.smokes.map({True: "Yes", False: "no"}))),
    "case": lambda f: save(f.assign(city=f.city.mask(f.index > 50, f.city.str.lower()))),
    "title": lambda f: wrap(f, "Our patients\n\n", "\n,,,,\n"),
    "joined": lambda f: wrap(f[:30], after=f[30:].to_csv(index=False)),
    "no target": lambda f: wrap(f, after="30,1.5,Oslo,True,\n31,2.5,Rome,False,NA\n"),
    "trailing": lambda f: save(f, lineterminator=",\n"),
    "parquet": lambda f: f.set_axis(list(np.arange(60) ** 2)).to_parquet("t.parquet"),
    "workbook": save_workbook,
}


@pytest.mark.parametrize("way", WAYS)
def test_any_way_to_save_it_gives_the_same_rows(frame, way):
    frame.to_csv("clean.csv", index=False)
    WAYS[way](frame)
    assert load(next(Path().glob("t.*"))).fingerprint() == load("clean.csv").fingerprint()


@given(st.floats(-1e12, 1e12), st.sampled_from(["{:,.2f}", "{:.4f}", "{:e}"]), st.booleans())
def test_a_number_is_read_in_either_convention(number, form, swapped):
    text = form.format(number)
    cell = text.translate(str.maketrans(",.", ".,")) if swapped else text
    assert parse_number(cell, find_mark([cell])) == float(text.replace(",", ""))


ROWS = np.arange(60)
DOUBTS = {
    "stray": ([*(ROWS[1:] / 7), "12 kg"], "line 61 has '12 kg'.*data.missing"),
    "unit": ([f"{n % 9} kg" for n in ROWS], "with a unit"),
    "date": ([f"2024-01-{1 + n % 3:02}" for n in ROWS], "a date.*data.ignore"),
    "code": ([f"{n % 4:05}" for n in ROWS], "looks like a code.*data.categorical"),
    "counter": (ROWS + 1, "counts the rows.*data.numeric"),
    "text": ([f"name{n}" for n in ROWS], "60 different texts"),
    "infinite": ([*(ROWS[1:] / 7), "inf"], "'inf'.*data.missing"),
    "huge": (ROWS * 1e40, "larger unit"),
    "offset": (1.7e12 + ROWS % 7, "Subtract an offset"),
    "thousand": ([f"1,{100 + n % 7}" for n in ROWS], "data.decimal"),
    "two marks": (["1,5", "2.5"] * 30, "'2.5'.*no number like the others"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubtful_column_is_named_with_its_remedy(frame, doubt):
    cells, message = DOUBTS[doubt]
    save(frame[["y", "smokes"]].assign(odd=cells))
    with pytest.raises(InputError, match=message):
        load()
    assert list_features(load(ignore="odd").columns) == ["smokes"]


@pytest.mark.parametrize(
    ("doubt", "settings", "last"),
    [
        ("stray", {"missing": "12 kg"}, [np.nan]),
        ("code", {"categorical": "odd"}, [0, 0, 0, 1]),
        ("code", {"numeric": "odd"}, [3]),
        ("code", {"features": ["odd=3", "odd=1"]}, [1, 0]),
        ("thousand", {"decimal": "point"}, [1103]),
        ("thousand", {"decimal": "comma"}, [1.103]),
    ],
)
def test_the_remedy_works(frame, doubt, settings, last):
    save(frame[["y"]].assign(odd=DOUBTS[doubt][0]))
    np.testing.assert_allclose(load(unsplit="train", **settings).train.pixels[-1], last)


@pytest.mark.parametrize(
    ("write", "settings", "message"),
    [
        (lambda f: save(f.rename(columns={"city": "income"})), {}, "2 columns called 'income'"),
        (lambda f: wrap(f, after="1,2,5,Oslo,True,ill\n"), {}, "line 62 has 6 cell"),
        (lambda f: wrap(f, after="Total,1e6,,,60\n"), {}, "is a total"),
        (lambda f: save(f, header=False), {}, "no column 'y', which data.target"),
        (save, {"target": None}, "Set data.target.*income"),
        (save, {"ignore": "incme"}, "no column 'incme'"),
        (save, {"features": ["y"]}, "is the target"),
        (save, {"owner": "city"}, "line 7 .* no owner"),
        (save, {"target": "âge"}, "task.name=regression"),
        (save, {"target": "income"}, "task.name=regression"),
        (save, {"targets": "numbers"}, "task.name=classification"),
        (save, {"target": ["y", "smokes"]}, "task.name=multilabel"),
        (lambda f: Path("t.parquet").write_text("y"), {"path": "t.parquet"}, "no Parquet"),
        (save, {"path": "other.csv"}, "There is no file"),
    ],
)
def test_a_mistake_is_named(frame, write, settings, message):
    write(frame)
    with pytest.raises(InputError, match=message):
        load(**settings)


def test_a_test_set_is_a_file_or_a_column_and_gives_no_category(frame):
    frame.loc[55, "city"] = "Rome"
    frame[:50].to_csv("train.csv", index=False)
    frame[50:].iloc[:, ::-1].to_csv("test.csv", index=False)
    save(frame.assign(split=["train"] * 50 + ["test"] * 10))
    dataset = load("train.csv", test_path="test.csv")
    assert dataset.fingerprint() == load().fingerprint() and len(dataset.test) == 10
    assert "Rome" not in dataset.columns[2].categories
    assert np.isnan(dataset.test.pixels[5, 2:6]).all()


def test_a_tick_and_a_minus_are_no_gaps():
    Path("t.csv").write_text("member,y\n1,+\n,-\n")
    dataset = load(unsplit="train")
    assert dataset.train.pixels.tolist() == [[1, 0], [0, 1]] and dataset.classes == ("+", "-")


def test_an_array_of_two_axes_is_rows():
    x = np.random.default_rng(0).normal(size=(20, 1200))
    x[0, 0] = np.nan
    np.savez("rows.npz", x=x, y=np.arange(20) % 2)
    for data in (Data(name="folder", path="rows.npz"), Table(path="rows.npz")):
        np.testing.assert_array_equal(data.load(0, "train").train.pixels, x.astype(np.float32))
