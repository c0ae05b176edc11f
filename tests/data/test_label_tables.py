import pytest

from driftguide import InputError, read_images
from tests.helpers import flat, save_image


@pytest.fixture
def read(tmp_path):
    def with_table(text, encoding="utf-8", **options):
        for number in range(3):
            save_image(tmp_path / f"images/{number:03}.png", flat(number))
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        data = read_images(tmp_path, **options)
        return [None if label is None else data.classes[label] for _, label in data]

    return with_table


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n000.png,thé\n001.png,cat\n002.png,cat\n",
        "\ufeffFile Name;Class\r\n000.PNG;thé\r\n;\r\n001.png; cat \r\n\r\n002.png;cat",
        "sep=;\nMy pets;\n\nlabel;image\ncat;images\\002.png\ncat;images/001.png\nthé;./images/000.png\n",
        "000.png\tthé\n001.png\tcat\n002.png\tcat\n",
        "id,breed\n0,thé\n1,cat\n2,cat\n",
        "id,breed\n0.0,thé\n1.0,cat\n2.0,cat\n",
        ",id,label\n0,002,cat\n1,000,thé\n2,001,cat\n",
        'file,notes,label\n"C:\\images\\000.png","a, b",thé\n001.png,,cat\n002.png,,CAT\n001.png,,cat\n',
        "file,label\n000.png,the\u0301\n001.png,cat\n002.png,cat\ngone.png,dog\nTotal,4\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text) == ["thé", "cat", "cat"]


def test_images_without_a_label_are_kept_and_counted(read, caplog):
    assert read("file,label\n000.png,1.0\n001.png,\n") == ["1", None, None]
    assert "2 of 3 images have no label" in caplog.text


def test_numbers_are_one_class_however_they_are_written(read):
    assert read("file,label\n000.png,10\n001.png,1.000e+01\n002.png,1e5\n") == ["10", "10", "1e5"]


def test_a_column_can_be_chosen(read):
    assert read("file,age,breed\n000.png,1,pug\n", label_column="Breed")[0] == "pug"


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("file,age,breed\n000.png,1,pug\n", "utf-8", "any of: age, breed. Choose with --label-column"),
        ("file,label\n000.png,cat\n000.png,dog\n", "utf-8", "row 3: images/000.png is labelled both"),
        ("file,label\n000.png,#REF!\n", "utf-8", "row 2: the label is the spreadsheet error #REF!"),
        ("file,label\nother.png,cat\n", "utf-8", "no column that names the images"),
        ("file,label\n000.png,thé\n", "cp1252", "Save it as 'CSV UTF-8'"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(text, encoding)
