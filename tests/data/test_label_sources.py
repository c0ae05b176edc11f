"""Folders, tables and JSON files together, in the layouts of well-known data sets."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftguide import InputError, read_images
from tests.helpers import flat, save_image

PETS = "cat/a cat/b dog/c dog/d"
FLAT = "a b c d"
NUMBERED = "0 1 2 3 4 5"
BY_FOLDER = "cat cat dog dog"
FILES = ["a.png", "b.png", "c.png", "d.png"]
PAIRS = list(zip(FILES, BY_FOLDER.split(), strict=True))
COCO = json.dumps({"images": [{"id": 1, "file_name": name} for name in FILES], "annotations": [{"id": 1}]})


def table(heading, cells):
    """One row for each of the images a, b, c and d."""
    return f"file,{heading}\n" + "".join(map("{},{}\n".format, FILES, cells.split()))


def read(images, files, **options):
    for name in images.split():
        save_image(Path(f"data/{name}.png"), flat(9))
    for name, text in files.items():
        Path("data", name).write_text(text, encoding="utf-8")
    return read_images("data", **options)


def shown(data):
    return " ".join(name or "_" for name in data.class_names)


@pytest.mark.parametrize(
    ("images", "files", "expected"),
    [
        (PETS, {"credits.csv": table("license_category", "by sa by sa")}, BY_FOLDER),
        (PETS, {"info.csv": table("author,license_category", "x,by y,sa x,by y,sa")}, BY_FOLDER),
        (PETS, {"LICENSE.txt": "cat/a.png by Ann Lee\ndog/c.png by Bo\n"}, BY_FOLDER),
        (PETS, {"meta.csv": table("age,species", "1,cat 2,cat 1,dog 2,dog")}, BY_FOLDER),
        (PETS, {"images.txt": "1 cat/a.png\n2 cat/b.png\n3 dog/c.png\n4 dog/d.png\n"}, BY_FOLDER),
        (PETS, {"list.txt": "cat/a.png 0\ncat/b.png 0\ndog/c.png 1\ndog/d.png 1\n"}, BY_FOLDER),
        (PETS, {"labels.csv": "file,label\na.png,Cat\n"}, BY_FOLDER),
        (PETS, {"labels.csv": table("label", "0 0 1 1")}, "0 0 1 1"),
        (PETS, {"cat/a.txt": "like b.png and c.png", "cat/b.txt": "a cat"}, BY_FOLDER),
        ("part_1/a part_1/b part_2/c part_2/d", {"meta.csv": table("dx", "nv mel nv mel")}, "nv mel nv mel"),
        ("images/a images/b thumbs/e", {"labels.csv": table("label", "x y")}, "x y _"),
        (
            "train/cat/images/a train/dog/images/b val/images/c val/images/d",
            {
                "train/cat/cat_boxes.txt": "a.png\t0\t1\t5\t6\n",
                "val/val_annotations.txt": "c.png\tdog\t0\t1\t5\t6\nd.png\tcat\t0\t2\t5\t7\n",
            },
            "cat dog dog cat",
        ),
        (FLAT, {"labels.csv": table("label", BY_FOLDER), "meta.csv": table("site", "x y x y")}, BY_FOLDER),
        (FLAT, {"metadata.csv": table("text", "one two three four")}, "_ _ _ _"),
        (FLAT, {"map.json": json.dumps(dict(PAIRS))}, BY_FOLDER),
        (FLAT, {"map.json": json.dumps({file: {"label": [name]} for file, name in PAIRS})}, BY_FOLDER),
        (FLAT, {"dataset.json": json.dumps({"labels": PAIRS, "info": {"version": 1}})}, BY_FOLDER),
        (FLAT, {"groups.json": json.dumps({"cat": FILES[:2], "dog": ["c", "d"]})}, BY_FOLDER),
        (FLAT, {"a.jsonl": "\n".join(json.dumps({"file": at, "y": name}) for at, name in PAIRS)}, BY_FOLDER),
        (FLAT, {"config.json": '{"size": 8, "mean": [1, 2]}'}, "_ _ _ _"),
        (NUMBERED, {"id2label.json": '{"0": "cat", "1": "dog"}'}, "_ _ _ _ _ _"),
        (NUMBERED, {"log.csv": "epoch,loss\n1,0.5\n2,0.5\n"}, "_ _ _ _ _ _"),
        (NUMBERED, {"log.jsonl": "".join(f'{{"t": {at}, "lr": 1}}\n' for at in range(9))}, "_ _ _ _ _ _"),
        (FLAT, {"labels.csv": table("age,label", "1, 2, 1, 2,")}, "_ _ _ _"),
        (FLAT, {"bank_notes.csv": table("label", "x y x y")}, "x y x y"),
        (FLAT, {"labels.csv": table("note", "x y x y")}, "x y x y"),
        (FLAT, {"m.csv": table("label", "0.333 0.333 1 1")}, "0.333 0.333 1 1"),
        (
            FLAT,
            {"m.csv": table("kind,x_ray,mri", "mri,0,1 mri,0,1 x-ray,1,0 x-ray,1,0")},
            "mri mri x_ray x_ray",
        ),
        (
            FLAT,
            {"m.csv": table("is_bus,is_car,is_train", "1,0,0 0,1,0 0,0,1 0,0,1")},
            "is_bus is_car is_train is_train",
        ),
        (FLAT, {"m.csv": table("label", "0 1 NA NA")}, "0 1 _ _"),
        ("cat/1 dog/1", {"labels.csv": "file,label\n1.png,cat\n1.png,dog\n"}, "cat dog"),
    ],
)
def test_sources_that_agree_or_speak_alone(images, files, expected):
    assert shown(read(images, files)) == expected


@pytest.mark.parametrize(
    ("images", "files", "message"),
    [
        (
            PETS,
            {"fix.csv": "file,label\na.png,dog\n"},
            "'cat' or 'dog'.*from` folders or `labels_from` fix.csv",
        ),
        (PETS, {"fix.csv": "file,label\na.png,lion\nc.png,wolf\n"}, "disagree on 2"),
        (PETS, {"labels.csv": table("label", "dog dog cat cat")}, "disagree on 4"),
        (
            PETS,
            {"meta.csv": table("dx", "nv mel nv mel")},
            "dx. Choose with `label_column`.*classes cat, dog",
        ),
        (PETS, {"coco.json": COCO}, "coco.json names the images.*`labels_from` folders"),
        (FLAT, {"coco.json": COCO}, "not understood"),
        (FLAT, {"tags.json": json.dumps({name: ["x", "y"] for name in FILES})}, "lists or objects"),
        (FLAT, {"cvat.xml": '<image name="a.png"/><image name="b.png"/>'}, "not understood"),
        (
            FLAT,
            {"ann.csv": table("label", "x y x y"), "bo.csv": table("label", "x y x x")},
            "ann.csv.*bo.csv",
        ),
        ("train/cat/a train/dog/b val/c val/d", {"v.csv": "file,label\nc,0\nd,1\n"}, "in different ways"),
        (
            FLAT,
            {"m.csv": table("dx,blurry,cut,ok", "a,1,0,0 a,0,1,0 b,0,0,1 b,0,0,1")},
            "any of: dx, .*one-hot",
        ),
        (FLAT, {"m.csv": table("patient_id", "7 7 8 8")}, "patient_id. Choose with `label_column`"),
        (FLAT, {"labels.csv": table("size", "7 7 8 8")}, "size. Choose with `label_column`"),
        (FLAT, {"m.csv": table("probability", "1 1 0 0")}, "probability. Choose"),
        (FLAT, {"m.csv": table("sharpness", "0.5 0.5 0.7 0.7")}, "sharpness. Choose"),
        (FLAT, {"m.csv": table("label", "cat dog cat|dog cat")}, "one class or several"),
        (FLAT, {"m.csv": table("label", "cat dog cat;fox cat")}, "one class or several"),
        (FLAT, {"m.csv": table("label", "NA NA EMEA APAC")}, "names` NA,APAC,EMEA to .*names` APAC,EMEA to"),
        (FLAT, {"m.csv": table("label", "-1 -1 0 1")}, "'-1' could be a class"),
        ("part1/a part1/b part2/c part2/d", {"m.csv": table("dx,sex", "a,m b,m a,f b,f")}, "any of: dx, sex"),
    ],
)
def test_doubt_is_one_question_that_stops_no_job_without_labels(images, files, message):
    with pytest.raises(InputError, match=message):
        read(images, files)
    assert read_images("data", need_labels=False).classes is None
    assert len(read_images("data", labels_from="folders")) == 4


def test_the_chosen_source_decides_and_folders_of_the_same_classes_fill_in():
    files = {"fix.csv": "file,label\na.png,dog\n", "coat.csv": "file,coat\na.png,red\nc.png,tan\n"}
    assert shown(read(PETS, files, labels_from="folders")) == BY_FOLDER
    assert shown(read_images("data", label_column="coat")) == "red _ tan _"
    Path("outside.csv").write_text(files["fix.csv"])
    for source in ("fix.csv", "data/fix.csv", "outside.csv"):
        assert shown(read_images("data", labels_from=source)) == "dog cat dog dog"
    assert shown(read_images("data/fix.csv")) == "dog cat dog dog"
    with pytest.raises(InputError, match=r"gone\.csv does not exist.*folders, coat\.csv, fix\.csv"):
        read_images("data", labels_from="gone.csv")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.csv": "id,breed\na,x\nb,y\n", "test.csv": "id,breed\nc,y\nd,x\n"}, "x y y x"),
        (
            {
                "train.csv": "id,site,target\na,p,0\nb,q,1\n",
                "test.csv": "id,site\nc,p\nd,q\n",
                "sample_submission.csv": "id,target\nc,0\nd,0\n",
            },
            "0 1 _ _",
        ),
        ({"labels.csv": table("label", "x y y x"), "test.txt": "c.png\nd.png\n"}, "x y y x"),
        ({"all.csv": table("label,usage", "x,Training y,Training y,Test x,Test")}, "x y y x"),
        ({"all.csv": table("label,split", "0,train 1,train -1,test -1,test")}, "0 1 _ _"),
        ({"all.csv": table("breed,is_test", "x,False y,False y,True x,True")}, "x y y x"),
        ({"all.csv": table("is_train,is_test", "1,0 1,0 0,1 0,1")}, "_ _ _ _"),
        ({"split.json": json.dumps({"train": FILES[:2], "test": FILES[2:]})}, "_ _ _ _"),
        ({"list_eval_partition.txt": "a.png 0\nb.png 0\nc.png 2\nd.png 2\n"}, "_ _ _ _"),
    ],
)
def test_tables_hold_out_the_test_images(files, expected):
    data = read(FLAT, files)
    assert (shown(data), data.splits["test"]) == (expected, 2)
    training = data.training_images()
    assert [training.name(at) for at in range(len(training))] == FILES[:2]


def test_splits_hold_although_the_labels_are_in_doubt():
    files = {"train.csv": "id,p,q\na,1,2\nb,2,1\n", "test.csv": "id,p,q\nc,1,2\nd,2,1\n"}
    assert read(FLAT, files, need_labels=False).splits == {"train": 2, "test": 2}
    assert read_images("data/train.csv", label_column="q").splits == {"train": 2, "test": 2}


def test_a_parquet_table_beside_the_images():
    read(FLAT, {})
    pq.write_table(pa.table({"file_name": FILES, "label": BY_FOLDER.split()}), "data/metadata.parquet")
    assert shown(read_images("data")) == BY_FOLDER


@pytest.mark.parametrize(
    ("heading", "cells", "options", "expected"),
    [
        ("label", "NA NA EMEA APAC", {"class_names": ["NA", "APAC", "EMEA"]}, "NA NA EMEA APAC"),
        ("label", "NA NA EMEA APAC", {"class_names": ["APAC", "EMEA"]}, "_ _ EMEA APAC"),
        ("label", "-1 -1 1 2", {"class_names": ["1", "2"]}, "_ _ 1 2"),
        ("label", "0 0 1 1", {"class_names": ["-1", "0", "1"]}, "0 0 1 1"),
        ("label", "x y x|y x", {"class_names": ["x", "y", "x|y"]}, "x y x|y x"),
        ("label", "1.1 1.10 1 1.0", {"case_sensitive": True}, "1.1 1.10 1 1.0"),
        ("size", "7 7 8 8", {"label_column": "size"}, "7 7 8 8"),
        ("dx,p,q", "a,1,0 a,0,1 b,1,0 b,0,1", {"label_column": "one-hot"}, "p q p q"),
    ],
)
def test_each_answer_gives_its_reading(heading, cells, options, expected):
    assert shown(read(FLAT, {"m.csv": table(heading, cells)}, **options)) == expected


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"m.csv": table("is_valid", "False False False True")}, {"train": 3, "validation": 1}),
        ({"m.csv": table("label,is_valid", "cat,1 cat,1 dog,1 dog,0")}, {}),
        (
            {
                "images.txt": "1 cat/a.png\n2 cat/b.png\n3 dog/c.png\n4 dog/d.png\n",
                "train_test_split.txt": "1 1\n2 0\n3 1\n4 1\n",
            },
            {"train": 3, "test": 1},
        ),
    ],
)
def test_flags_that_hold_images_out(files, splits):
    data = read(PETS, files)
    assert (shown(data), data.splits) == (BY_FOLDER, splits)
