"""A copy with new items has the data's own layout, and reads back."""

import gzip
import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

from driftguide import InputError, read_images
from driftguide.data.forms.tables import cell_pattern
from driftguide.data.growing.copy import DataCopy, NewItem
from driftguide.data.growing.ids import NewIds
from driftguide.data.growing.text_rows import NewRow, TextTable
from tests.helpers import save_image

LABELS = [0] * 6 + [1] + [0] * 4 + [1]
NAMES = [("common", "rare")[label] for label in LABELS]
IMAGES = np.stack([np.full((8, 8), 10 * row, np.uint8) for row in range(len(LABELS))])
SERIES = np.round(np.sin(np.arange(len(LABELS) * 12).reshape(-1, 2, 6)), 3)
NEW = 200
LAYOUTS = {}


def layout(**reading):
    return lambda write: LAYOUTS.setdefault(write.__name__, (write, reading))


def write_images(pattern, images=IMAGES):
    for row, (image, name) in enumerate(zip(images, NAMES, strict=True)):
        save_image(Path(pattern.format(name=name, row=row)), image)


def write_lines(path, header, line, encoding="utf-8", end="\n"):
    rows = [
        line.format(row=row, name=name, label=label, x=",".join(map(str, x)), y=",".join(map(str, y)))
        for row, (name, label, (x, y)) in enumerate(zip(NAMES, LABELS, SERIES, strict=True))
    ]
    Path(path).write_bytes(end.join([*header, *rows]).encode(encoding))


@layout()
def class_folders():
    write_images("data/{name}/{row}.png")
    Path("data/README.md").write_text("Bars")


@layout()
def split_folders_of_jpeg():
    write_images("data/train/{name}/{row}.jpg")
    write_images("data/test/{name}/{row}.jpg")


@layout()
def zip_archive():
    write_images("pets/train/{name}/{row}.png")
    write_images("pets/val/{name}/{row}.png")
    return shutil.make_archive("data", "zip", ".", "pets")


@layout(prefix_labels=True)
def prefixes():
    write_images("data/{name}_{row}.png")


@layout()
def label_table():
    write_images("data/images/{row:03}.png")
    write_lines("data/labels.csv", [";file;label"], '{row};"images/{row:03}.png";{name}', "utf-8-sig", "\r\n")
    return "data/labels.csv"


@layout()
def table_of_ids_and_splits():
    write_images("data/{row:03}.png")
    write_lines("data/labels.csv", ["label,id,split"], "{label},{row},train")
    save_image(Path("data/099.png"), IMAGES[1])
    with Path("data/labels.csv").open("a") as file:
        file.write("\n1,99,test\n")


@layout()
def json_lines():
    write_images("data/{row}.png")
    write_lines("data/metadata.jsonl", [], '{{"file_name": "{row}.png", "label": "{name}"}}')


@layout()
def json_by_class():
    write_images("data/{row}.png")
    files = {name: [f"{row}.png" for row, own in enumerate(NAMES) if own == name] for name in NAMES}
    Path("data/labels.json").write_text(json.dumps(files))


@layout()
def json_by_file():
    write_images("data/{row}.png")
    labels = {f"{row}.png": name for row, name in enumerate(NAMES)}
    Path("data/labels.json").write_text(json.dumps({"labels": labels}))


@layout()
def parquet_of_labels():
    write_images("data/{row}.png")
    pq.write_table(
        pa.table({"file": [f"{row}.png" for row in range(12)], "label": NAMES}), "data/labels.parquet"
    )


@layout()
def a_file_of_bands_each():
    for row, name in enumerate(NAMES):
        Path("data", name).mkdir(exist_ok=True)
        np.save(f"data/{name}/{row}.npy", np.stack([IMAGES[row]] * 5, 2).astype(np.float32))


@layout()
def keras_archive():
    np.savez_compressed("data/set.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    return "data/set.npz"


@layout()
def flat_rows_with_one_hot_labels():
    np.save("data/x.npy", np.tile(IMAGES[:, 0, :1], 784))
    np.save("data/y.npy", np.eye(2)[LABELS])
    np.save("data/class_names.npy", ["common", "rare"])
    return "data/x.npy"


@layout()
def an_array_for_each_class():
    for name in ("common", "rare"):
        np.save(f"data/{name}.npy", IMAGES[np.equal(NAMES, name)])


@layout()
def array_beside_a_table():
    np.save("data/images.npy", np.stack([IMAGES] * 3, 1))
    write_lines("data/labels.csv", ["id,label"], "{row},{name}")


@layout()
def idx():
    for split in ("train", "t10k"):
        header = np.array([0x803, *IMAGES.shape], ">u4").tobytes()
        Path(f"data/{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + IMAGES.tobytes()))
        Path(f"data/{split}-labels-idx1-ubyte").write_bytes(
            np.array([0x801, 12], ">u4").tobytes() + bytes(LABELS)
        )


@layout()
def cifar_records():
    records = [bytes([label]) + bytes([10 * row]) * 3072 for row, label in enumerate(LABELS)]
    Path("data/data_batch_1.bin").write_bytes(b"".join(records))


@layout()
def cifar_pickle():
    batch = {b"data": np.tile(IMAGES[:, 0, :1], 3072), b"labels": LABELS, b"batch_label": b"one"}
    Path("data/data_batch_1").write_bytes(pickle.dumps(batch, 2))


@layout()
def parquet():
    write_images("files/{row}.jpg")
    cells = [{"bytes": Path(f"files/{row}.jpg").read_bytes(), "path": f"{row}.jpg"} for row in range(12)]
    described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["common", "rare"]}}}})}
    pq.write_table(pa.table({"image": cells, "label": LABELS}, metadata=described), "data/train-0.parquet")


@layout()
def ts_files():
    for split in ("TRAIN", "TEST"):
        write_lines(
            f"data/Set_{split}.ts", ["# Two waves", "@classLabel true 0 1", "@data"], "{x}:{y}:{label}"
        )


@layout()
def arff():
    steps = [f"@attribute t{step} numeric" for step in range(6)]
    write_lines("data/set.arff", ["@relation set", *steps, "@attribute class {0,1}", "@data"], "{x},{label}")
    return "data/set.arff"


@layout(signals=True)
def series_table():
    write_lines("data/days.csv", ["id,t1,t2,t3,t4,t5,t6,label"], "day_{row},{x},{name}", end="\r\n")
    return "data/days.csv"


@layout(signals=True, channels=2)
def series_archive():
    np.savez("data/set.npz", series=SERIES.swapaxes(1, 2).astype(np.float32), target=NAMES)


def copy_of(name):
    write, reading = LAYOUTS[name]
    Path("data").mkdir()
    path = Path(write() or "data")
    return DataCopy(path, read_images(path, **reading), reading)


def written(copy):
    """The places of three new items that hold one value."""
    items = [NewItem(at, lambda picture: np.full_like(picture.pixels, NEW)) for at in rare_items(copy)]
    return copy.write(Path("out"), [*items, items[0]])


def rare_items(copy):
    return np.flatnonzero(copy.data.training_images().labels == 1).tolist()


def stored(data):
    return sorted((data.class_names[at], data.picture(at).pixels.tobytes()) for at in range(len(data)))


@pytest.mark.parametrize("name", LAYOUTS)
def test_new_items_join_their_class_in_the_training_split_and_real_ones_stay(name):
    copy = copy_of(name)
    copy.rehearse(rare_items(copy), Path())
    places = written(copy)
    grown = read_images(copy.location(Path("out")), **copy.reading)
    is_new = np.array([(grown.picture(at).pixels == NEW).all() for at in range(len(grown))])
    new = grown.subset(np.flatnonzero(is_new))
    assert stored(grown.subset(np.flatnonzero(~is_new))) == stored(copy.data)
    assert new.class_names == [copy.data.classes[1]] * 3
    assert set(new.splits) <= {"train"}
    listed = sorted(place.file if place.row is None else f"[{place.row}]" for place in places)
    assert all(map(str.endswith, sorted(map(new.name, range(3))), listed))


def test_files_are_copied_whole_and_new_ones_are_marked_in_their_examples_format():
    places = written(copy_of("split_folders_of_jpeg"))
    real = {path.relative_to("data") for path in Path("data").rglob("*.*")}
    assert all(Path("out", name).read_bytes() == Path("data", name).read_bytes() for name in real)
    assert places[2].file == "train/rare/11_synthetic3.jpg"
    with Image.open(Path("out", places[2].file)) as new, Image.open("data/train/rare/11.jpg") as example:
        assert (new.format, new.quantization) == ("JPEG", example.quantization)


@pytest.mark.parametrize(
    ("name", "file", "last_row"),
    [
        ("label_table", "labels.csv", '14;"images/011_synthetic2.png";rare'),
        ("series_table", "days.csv", f"synthetic3,{'200.000,' * 6}rare"),
    ],
)
def test_a_table_keeps_its_text_and_new_rows_get_their_own_ids(name, file, last_row):
    written(copy_of(name))
    text = Path("out", file).read_bytes()
    assert text.startswith(Path("data", file).read_bytes() + b"\r\n")
    assert text.decode().split("\r\n")[-1] == last_row


@pytest.mark.parametrize(
    ("suffix", "save", "load"), [("npy", np.save, np.load), ("csv", np.savetxt, np.loadtxt)]
)
def test_signals_that_have_a_file_each_get_more_such_files(suffix, save, load):
    for row, name in enumerate(NAMES):
        Path("data", name).mkdir(parents=True, exist_ok=True)
        save(f"data/{name}/{row}.{suffix}", SERIES[row, :1])
    places = written(DataCopy(Path("data"), read_images("data", signals=True), {"signals": True}))
    assert [load(Path("out", place.file)).ravel().tolist() for place in places] == [[NEW] * 6] * 3
    assert read_images("out", signals=True).class_counts == {"common": 10, "rare": 5}
    assert Path(f"out/rare/6.{suffix}").read_bytes() == Path(f"data/rare/6.{suffix}").read_bytes()


def test_ids_keep_their_form_and_a_measurement_that_never_repeats_is_no_id():
    text = "".join(f"{row:04},{row}f3a-90c1-77be-0d2a,{7 * row % 12 * 35 + 900}\n" for row in range(12))
    table = TextTable("table.csv", text.encode(), cell_pattern(","), range(1, 13))
    assert table.with_rows([NewRow(1)], NewIds(lambda heading: [])).decode() == text + "0012,synthetic1,900\n"


def save_with_ids(name, ids):
    """Save a file of items with those ids, and return a function that reads them from a folder."""
    path = Path("data", name)
    if path.suffix == ".npz":
        np.savez(path, x=IMAGES, y=LABELS, ids=np.array(ids, None if isinstance(ids[0], str) else np.int8))
        return lambda folder: np.load(folder / name)["ids"].tolist()
    table = pd.DataFrame({"key": ids, "label": NAMES})
    if path.suffix == ".csv":
        table.join(pd.DataFrame(SERIES[:, 0]).add_prefix("t")).to_csv(path, index=False)
        return lambda folder: pd.read_csv(folder / name)["key"].tolist()
    write_images(f"data/{path.stem}/{path.stem}{{row}}.png")
    files = [Path(path.stem, f"{path.stem}{row}.png") for row in range(12)]
    if path.suffix == ".jsonl":
        table.assign(file_name=list(map(str, files))).to_json(path, orient="records", lines=True)
        return lambda folder: pd.read_json(folder / name, lines=True)["key"].tolist()
    table.assign(image=[Path("data", file).read_bytes() for file in files]).to_parquet(path)
    shutil.rmtree(Path("data", path.stem))
    return lambda folder: pd.read_parquet(folder / name)["key"].tolist()


@pytest.mark.parametrize("as_id", [int, "r{}".format], ids=["numbers", "names"])
@pytest.mark.parametrize("suffix", ["csv", "npz", "parquet", "jsonl"])
def test_a_new_id_is_new_in_every_file(suffix, as_id):
    Path("data").mkdir()
    firsts = (
        {"train": 104, "test": 116} if suffix == "jsonl" else {"train_a": 92, "train_b": 104, "test": 116}
    )
    readers = [
        save_with_ids(f"{name}.{suffix}", [as_id(first + row) for row in range(12)])
        for name, first in firsts.items()
    ]
    reading = {"signals": suffix == "csv"}
    places = written(DataCopy(Path("data"), read_images("data", **reading), reading))
    assert all(read(Path("out"))[:12] == read(Path("data")) for read in readers)
    ids = [one for read in readers for one in read(Path("out"))]
    assert len(ids) == len(set(ids)) == 12 * len(firsts) + len(places)


def test_other_readers_take_the_grown_containers():
    written(copy_of("cifar_pickle"))
    batch = pickle.loads(Path("out/data_batch_1").read_bytes())
    assert (batch[b"data"].shape, batch[b"labels"], batch[b"batch_label"]) == (
        (15, 3072),
        [*LABELS, 1, 1, 1],
        b"one",
    )
    shutil.rmtree("data")
    written(copy_of("parquet"))
    last = pq.read_table("out/train-0.parquet").to_pylist()[-1]["image"]
    assert (last["path"], Image.open(io.BytesIO(last["bytes"])).format) == ("6_synthetic3.jpg", "JPEG")


def test_a_rehearsal_refuses_what_cannot_be_written_back():
    for name in ("common", "rare"):
        Path("stacks", name).mkdir(parents=True)
        tifffile.imwrite(f"stacks/{name}/scan.tif", IMAGES[:5], photometric="minisblack")
    with pytest.raises(InputError, match=r"copy of stacks\. rare/scan.tif holds several slices or pages"):
        DataCopy(Path("stacks"), read_images("stacks"), {}).rehearse([7], Path())

    write_images("flat/{row}.png")
    write_lines("elsewhere.csv", ["file,label"], "{row}.png,{name}")
    reading = {"labels_from": "elsewhere.csv"}
    with pytest.raises(InputError, match="would lose their class"):
        DataCopy(Path("flat"), read_images("flat", **reading), reading).rehearse([2], Path())
