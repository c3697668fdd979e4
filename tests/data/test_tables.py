"""Tables of labels, as people save them and as public data sets have them."""

import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from trees import complaints, load

from fedsys.errors import InputError

TRUTH = {"1": "train café", "2": "train thé", "3": "train café", "4": "test thé"}
CLEAN = "path,label,split\n" + "".join(
    f"images/{name}.png,{said.split()[1]},{said.split()[0]}\n" for name, said in TRUTH.items()
)
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def read(paths, tables, **settings):
    """The split and the class of each picture that is read, which its red tells apart."""
    for red, path in enumerate(paths):
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (red, 0, 0)).save(Path("data", path), "PNG")
    for name, content in tables.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = load(**settings)
    found = {
        list(paths)[pixels[0, 0, 0]]: f"{side} {dataset.classes[label]}"
        for side, images in {"train": dataset.train, "test": dataset.test}.items()
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    }
    return found, complaints(dataset)


def flat(content, name="labels.csv", **settings):
    found, said = read([f"images/{n}.png" for n in TRUTH], {name: content}, **settings)
    return {Path(path).stem: words for path, words in found.items()}, said


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "split accents": CLEAN.replace("café", "cafe\u0301", 1),
    "quotes": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in ROWS),
    "other names": CLEAN.replace("path,label,split", "File Name,CLASS,Usage"),
    "a title": f"sep=;\nImages, labelled\n\n{CLEAN.replace(',', ';')}",
    "empty rows and columns": CLEAN.replace("\n", ",\n,,,\n \n"),
    "reversed": "\n".join(",".join(row[::-1]) for row in ROWS),
    "from pandas": "\n".join(",".join([str(n or ""), *row]) for n, row in enumerate(ROWS)),
    "bare names": CLEAN.replace("images/", ""),
    "numbers": CLEAN.replace("images/", "").replace(".png", ".0").replace("path", "id"),
    "another root": CLEAN.replace("images/", "C:/Users/ann/Images/").replace(".png", ".JPG"),
    "a row twice": f"{CLEAN}images/2.png,Thé,Training",
    "valid for train": CLEAN.replace("3.png,café,train", "3.png,café,valid"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_equals_a_clean_one(form):
    assert flat(SAVED[form]) == (TRUTH, "")


def test_so_does_a_workbook_and_so_do_json_lines():
    openpyxl = pytest.importorskip("openpyxl")
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Tea room"], [], ["ID", *ROWS[0][1:]]]:
        sheet.append(row)
    for name, said in TRUTH.items():
        sheet.append([int(name), *said.split()[::-1]])
    book.save(saved)
    assert flat(saved.getvalue(), "Labels.XLSX") == (TRUTH, "")
    assert load(shutil.make_archive("all", "zip", "data")).fingerprint() == load().fingerprint()
    lines = "\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in ROWS[1:])
    assert flat(lines, "metadata.jsonl", ignore="*.XLSX") == (TRUTH, "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{CLEAN}\nimages/1.png,thé,train", "line 7 .* label 'thé', and .*line 2"),
        (f"{CLEAN}images/1.png,café,test", "line 6 .* split 'test', and .*line 2"),
        (CLEAN.replace("thé,train", "thé,train,vert"), "line 3: 'vert' is in no column"),
        (CLEAN.replace("thé,train", "thé"), "line 3: '' is no split"),
        (CLEAN.replace("thé,train", "thé,trian"), "line 3: the split 'trian'"),
        *((CLEAN.replace("thé", gap, 1), "line 3: .* is no label") for gap in ("", "NaN", "#REF!")),
        (CLEAN.replace("thé,train", '"thé,train'), "line 3: "),
        (CLEAN.replace("thé", "café thé", 1), "line 3: .* is several"),
        (CLEAN.replace("thé", "0.37"), "line 3: .* is a measurement"),
        (CLEAN.replace("thé", "-1").replace("café", "0"), "line 3: .* unlabelled"),
        (CLEAN.replace("thé", "a").replace("café", "A"), "would be one class"),
        (CLEAN.replace("thé", "чай").replace("é", "e").encode("cp1251"), "Save it as UTF-8"),
        (CLEAN.replace("images/", "other-"), "lists none of the files"),
        (CLEAN.replace("label", "drink"), r"data\.columns=\[path,drink\]"),
        ("path,a,b\n1.png,1,0\n2.png,1,1", "line 3 marks a, b"),
        ("path,a,b\n1.png,1,0\n2.png,0,0", "line 3 marks no class"),
        ("path,label\n1.png,a", r"Most files .* have no class"),
    ],
)
def test_a_fault_is_named_with_its_line(content, cause):
    with pytest.raises(InputError, match=cause):
        flat(content)


def test_settings_choose_the_column_and_leave_rows_out():
    assert flat(CLEAN.replace("label", "drink"), columns=("path", "Drink")) == (TRUTH, "")
    with pytest.raises(InputError, match="no table has path, kind"):
        flat(CLEAN, columns=("path", "kind"))
    flags = "id,café,thé,by,set\n1,1,0,a,train\n2,0,1,a,train\n3,TRUE,0,b,train\n4,0,1.0,b,test"
    assert flat(flags, columns=("id", "café", "thé")) == (TRUTH, "")
    found, _ = flat(CLEAN.replace("3.png,café", "3.png,unsure"), ignore="unsure")
    assert found == {name: TRUTH[name] for name in "124"}


PUBLIC = {
    "Roboflow": (
        {"train/a.jpg": "train ripe", "valid/a.jpg": "train raw", "test/a.jpg": "test raw"},
        {"train/_classes.csv": "filename, raw, ripe\na.jpg, 0, 1"}
        | {
            f"{side}/_classes.csv": "filename, raw, ripe\na.jpg, 1, 0" for side in ("valid", "test")
        },
    ),
    "HAM10000": (
        {"part_1/ISIC_1.jpg": "train nv", "part_1/ISIC_2.jpg": "train mel"}
        | {"part_2/ISIC_3.jpg": "train nv"},
        {"metadata.csv": "lesion_id,image_id,dx\nH1,ISIC_1,nv\nH2,ISIC_2,mel\nH1,ISIC_3,nv"},
    ),
    "a competition": (
        {"train/1.png": "train cat", "train/2.png": "train dog", "test/1.png": None},
        {"trainLabels.csv": "id,label\n1,cat\n2,dog", "sampleSubmission.csv": "id,label\n1,dog"},
    ),
    "GTSRB": (
        {"Training/00000/0_1.ppm": "train 00000", "Training/00001/0_1.ppm": "train 00001"}
        | {"Final_Test/Images/00000.ppm": "test 00001"},
        {f"Training/0000{n}/GT.csv": f"Filename;Width;ClassId\n0_1.ppm;9;{n}" for n in (0, 1)}
        | {"GT-final_test.csv": "Filename;Width;ClassId\n00000.ppm;9;1"},
    ),
    "Tiny ImageNet": (
        {f"train/n{c}/images/n{c}_{n}.JPEG": f"train n{c}" for c in "12" for n in "012"}
        | {"val/images/val_0.JPEG": "test n2", "test/images/test_0.JPEG": None},
        {"val/val_annotations.txt": "val_0.JPEG\tn2\t0\t9", "wnids.txt": "n1\nn2"}
        | {"train/n1/n1_boxes.txt": "n1_0.JPEG\t0\t9\nn1_1.JPEG\t0\t9\nn1_2.JPEG\t3\t9"},
    ),
    "Food-101": (
        {"images/pho/11.jpg": "train pho", "images/pho/12.jpg": "test pho"}
        | {"images/taco/13.jpg": "train taco"},
        {"meta/train.txt": "pho/11\ntaco/13", "meta/test.txt": "pho/12"}
        | {"meta/classes.txt": "pho\ntaco"},
    ),
    "DomainNet": (
        {f"real/{name}/{name}{n}.jpg": f"train {name}" for name in ("axe", "bat") for n in "12"}
        | {"real/bat/bat3.jpg": "test bat"},
        {"real_train.txt": "real/axe/axe1.jpg 0\nreal/axe/axe2.jpg 0\nreal/bat/bat1.jpg 1"}
        | {"real_test.txt": "real/bat/bat3.jpg 1"},
    ),
    "fastai": (
        {"images/1.jpg": "train a", "images/2.jpg": "train b", "images/3.jpg": "test a"},
        {"labels.csv": "name,label,is_valid\n1.jpg,a,False\n2.jpg,b,False\n3.jpg,a,True"},
    ),
    "a switch for training": (
        {"images/1.jpg": "train a", "images/2.jpg": "train b", "images/3.jpg": "test a"},
        {"labels.csv": "file,label,is_training_img\n1.jpg,a,1\n2.jpg,b,1\n3.jpg,a,0"},
    ),
    "faces with and without masks": (
        {"mask/1.jpg": "train mask", "no_mask/1.jpg": "train no_mask"},
        {},
    ),
    "Imagenette": (
        {"train/n1/a.JPEG": "train n1", "train/n2/b.JPEG": "train n2", "val/n2/c.JPEG": "test n2"},
        {"noisy.csv": "path,noisy_0,noisy_50\ntrain/n1/a.JPEG,n1,n2\nval/n2/c.JPEG,n2,n2"},
    ),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_tables_of_public_data_sets_are_read(name):
    paths, tables = PUBLIC[name]
    found, said = read(paths, tables)
    assert found == {path: words for path, words in paths.items() if words}
    assert bool(said) == (None in paths.values())


def test_a_column_that_repeats_the_folders_does_not_make_them_the_classes():
    paths = {"ann/1.png": "train ill", "bo/2.png": "train well", "cy/3.png": "train ill"}
    table = {"study.csv": "file,patient,finding\n1.png,ann,ill\n2.png,bo,well\n3.png,cy,ill"}
    with pytest.raises(InputError, match=r"data\.columns=\[file,finding\]"):
        read(paths, table)
    assert read(paths, table, columns=("file", "finding")) == (paths, "")


def test_codes_for_the_classes_that_were_asked_for_leave_the_folders():
    paths = {"fire/a.png": "train fire", "no_fire/b.png": "train no_fire"}
    assert read(paths, {"labels.csv": "file,label\na.png,0\nb.png,1"}, name="fire") == (paths, "")


def test_a_name_that_two_files_have_is_refused_unless_its_row_tells_which():
    paths = {"ann/a.png": "train x", "bo/a.png": "train y"}
    with pytest.raises(InputError, match=r"line 2: 'a.png' may be ann/a.png, bo/a.png"):
        read(paths, {"labels.csv": "file,label\na.png,x"})
    assert read(paths, {"labels.csv": "file,label,by\na.png,x,ann\na.png,y,bo"}) == (paths, "")


PHOTOS = ["images/a.jpg", "images/b.jpg"]
UNSETTLED = {
    "CelebA": (
        PHOTOS,
        {"labels.csv": "image_id,label\na.jpg,x\nb.jpg,y"}
        | {"list_eval_partition.csv": "image_id,partition\na.jpg,0\nb.jpg,2"},
        "in place of the numbers",
        "list_eval_partition.csv",
    ),
    "CUB-200": (
        ["x/a.jpg", "y/b.jpg"],
        {"train_test_split.txt": "1 1\n2 0"},
        "may give the test set",
        "train_test_split.txt",
    ),
    "Oxford Pets": (
        [*PHOTOS, "annotations/trimaps/a.png", "annotations/trimaps/b.png"],
        {"annotations/list.csv": "image,label\na,x\nb,y"},
        'ignore=\\["trimaps"',
        "trimaps",
    ),
    "BUSI": (
        ["x/a (1).png", "y/b (1).png", "x/a (1)_mask.png", "y/b (1)_mask_1.png"],
        {},
        'ignore=\\["\\*_mask\\*"',
        "*_mask*",
    ),
}


@pytest.mark.parametrize("name", UNSETTLED)
def test_masks_and_splits_that_cannot_be_read_are_refused_until_they_are_ignored(name):
    paths, tables, cause, ignored = UNSETTLED[name]
    with pytest.raises(InputError, match=cause):
        read(paths, tables)
    assert read(paths, tables, ignore=[ignored])[0] == {paths[0]: "train x", paths[1]: "train y"}
