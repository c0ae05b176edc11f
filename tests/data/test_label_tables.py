import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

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
        "images/000.png  thé   \nimages/001.png  cat\nimages/002.png  cat\n",
        "file label\n000.png thé\n001.png cat\n002.png cat\n",
        "# file label\n000.png thé\n001.png cat\n002.png cat\n",
        "2\nage label \n000.png  1 thé\n001.png -1 cat\n002.png  1 cat\n",
        '"file" "label"\n"1" "000.png" "thé"\n"2" "001.png" "cat"\n"3" "002.png" "cat"\n',
        "file,species,label_confidence\n000.png,thé,0.9\n001.png,cat,0.8\n002.png,cat,0.9\n",
        "filename, cat, thé\n000.png, 0, 1\n001.png, 1, 0\n002.png, 1.0, 0.0\n",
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
        ("file,age,breed\n000.png,1,pug\n", "utf-8", "any of: age, breed. Choose with `label_column`"),
        ("file,label\n000.png,cat\n000.png,dog\n", "utf-8", "row 3: images/000.png is labelled both"),
        ("file,label\n000.png,#REF!\n", "utf-8", "row 2: the label is the spreadsheet error #REF!"),
        ("file,label\nother.png,cat\n", "utf-8", "no column that names the images"),
        ("file,label\n000.png,\x81\n", "latin1", "Save it as 'CSV UTF-8'"),
        ("000.png 1 pug\n001.png 2 pug\n", "utf-8", r"2 \(such as '1'\), 3 \(such as 'pug'\)"),
        ("file,a,b\n000.png,1,1\n001.png,0,1\n", "utf-8", "any of: a, b"),
        ("file,breed,size_category\n000.png,pug,small\n", "utf-8", "any of: breed, size_category"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(text, encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["thé", "Größe", "œuf", "5 €", "niño", "É", "±"])
def test_encodings_of_excel(read, encoding, name):
    assert read(f"file;label\r\n000.png;{name}\r\n", encoding)[0] == name


def test_a_column_without_a_heading_is_chosen_by_its_number(read):
    text = "images/000.png  1.0   mono\nimages/001.png  0.3333 poly\n"
    assert read(text, label_column="2") == ["1", "0.3333", None]
    assert read(text, label_column="3") == ["mono", "poly", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("EU AS NA", ["EU", "AS", "NA"]),
        ("K Ca Na", ["K", "Ca", "Na"]),
        ("ka ta na", ["ka", "ta", "na"]),
        ("cat dog NA", ["cat", "dog", None]),
        ("1 1 -1", ["1", "1", "-1"]),
        ("-2 0 -1.0", ["-2", "0", "-1"]),
        ("0 1 -1", ["0", "1", None]),
        ("1 01 1.0", ["1", "1", "1"]),
    ],
)
def test_marks_for_no_label_are_classes_where_they_continue_the_others(read, cells, expected):
    assert read("".join(f"00{at}.png,{cell}\n" for at, cell in enumerate(cells.split()))) == expected


def test_marks_and_letter_cases_are_kept_on_request(read):
    assert read("000.png,0\n001.png,1\n002.png,-1\n", class_names=["-1", "0", "1"]) == ["0", "1", "-1"]
    assert read("000.png,A\n001.png,a\n", case_sensitive=True) == ["A", "a", None]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('bcé€ ,;|"', min_size=1, max_size=6).map("q{}z".format), min_size=3, max_size=3),
    st.sampled_from(",;\t| "),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.permutations(["file", "label", "age"]),
)
def test_any_table_that_the_csv_module_writes_reads_back(read, names, separator, encoding, columns):
    writer = csv.DictWriter(text := io.StringIO(), columns, delimiter=separator)
    writer.writeheader()
    writer.writerows({"file": f"00{at}.png", "label": name, "age": at} for at, name in enumerate(names))
    assert read(text.getvalue(), encoding) == names
