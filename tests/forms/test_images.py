"""The result of an image has its input's name, type, channels and properties."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path
from tempfile import mkdtemp

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, ImageCms

import driftguide
from driftguide import InputError
from tests.forms import files
from tests.forms.files import BANDS, PICTURES, random_values
from tests.helpers import TINY, flat, save_image

QUICK = {"steps": 2, "precision": "float32"}
FORMS = PICTURES | BANDS
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PHOTO = random_values(PICTURES["png of 3"], (12, 10))
HOLE = np.pad(np.ones((4, 4), bool), ((4, 4), (3, 3)))


def written(form, size, folder=".", seed=0):
    path = Path(folder, f"10{form.suffix}")
    values = random_values(form, size, seed)
    form.write(path, values)
    return path, values


def results(out="out"):
    paths = Path(out, "images").rglob("*")
    return sorted(path.relative_to(Path(out, "images")).as_posix() for path in paths if path.is_file())


def denoise(images, model, out="out", **options):
    return driftguide.restore(images, model, out, **{"denoise": True, "noise": 0.05} | options)


@pytest.mark.parametrize("name", FORMS)
@settings(
    max_examples=2, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(data=st.data())
def test_outside_a_mask_every_value_is_the_inputs(name, gray, colour, bands, data):
    form = FORMS[name]
    model = bands if name in BANDS else data.draw(st.sampled_from([gray, colour]))
    size = data.draw(st.sampled_from([(8, 8), (9, 13), (16, 16)]))
    mask = data.draw(arrays(bool, size)).copy()
    mask[2:6, 2:6], mask[-1, -1] = True, False
    folder = Path(mkdtemp(dir="."))
    path, values = written(form, size, folder, data.draw(st.integers(0, 99)))
    manifest = driftguide.edit(path, model, folder / "out", mask=mask, **QUICK)
    assert [record["file"] for record in manifest["edits"]] == [f"images/{path.name}"] * form.items
    result = form.read(folder / "out/images" / path.name)
    assert (result.dtype, result.shape) == (values.dtype, values.shape)
    assert np.array_equal(result[..., ~mask, :], values[..., ~mask, :])
    assert (result[..., mask, :] != values[..., mask, :]).any()
    if form.channels in (2, 4):
        assert np.array_equal(result[..., -1], values[..., -1])
    assert len(driftguide.read_images(folder / "out")) == form.items


@pytest.mark.parametrize("name", PICTURES)
def test_a_restoration_is_in_its_inputs_units(name, colour):
    form = PICTURES[name]
    path, values = written(form, (8, 12))
    denoise(path, colour, noise=0.001)
    span = np.ptp(form.span)
    np.testing.assert_allclose(form.read(Path("out/images", path.name)) / span, values / span, atol=0.03)
    driftguide.restore(path, colour, "larger", upscale=2, **QUICK)
    larger = form.read(Path("larger/images", path.name))
    assert (larger.dtype, larger.shape) == (values.dtype, (*values.shape[:-3], 16, 24, form.channels))
    assert larger[..., 4:, :, :].mean() == pytest.approx(values[..., 2:, :, :].mean(), abs=0.1 * span)


@pytest.mark.parametrize("name", ["tiff stack", "nifti", "npz stack", "band stack", "band tiff", "dicom"])
@pytest.mark.parametrize("killed_in", [4, 7])
def test_a_killed_run_writes_the_same_files(name, killed_in, gray, bands):
    form = FORMS[name]
    for seed in range(4):
        Path(f"in/{seed}").mkdir(parents=True)
        written(form, (8, 8 + seed), f"in/{seed}", seed)
    inputs = sorted(Path("in").rglob("*.*"))[: -(-4 // form.items)]
    begun = []

    def copy_in_a_batch(done, total):
        begun.extend([done] * (done == 1))
        if len(begun) == killed_in and done == 1:
            shutil.copytree("whole", "killed")

    model = bands if name in BANDS else gray
    options = {"n": 2, "batch_size": 1, **QUICK}
    driftguide.edit(inputs, model, "whole", progress=copy_in_a_batch, **options)
    driftguide.edit(inputs, model, "killed", **options)
    assert results("killed") == results("whole")
    for result in results("whole"):
        assert Path("killed/images", result).read_bytes() == Path("whole/images", result).read_bytes()


def test_results_have_their_inputs_names_and_folders(gray):
    for name in ("cat/10.png", "cat/2.jpg", "cat/2.png", "dog/10.png", "dog/50% off.gif"):
        save_image(Path("in", name), flat(100))
    expected = ["cat/10.png", "cat/2 (2).png", "cat/2.png", "dog/10.png", "dog/50% off.png"]
    records = denoise("in", gray)["restorations"]
    assert [record["file"] for record in records] == [f"images/{name}" for name in expected]
    assert results() == expected
    denoise(["in/cat/10.png", "in/dog/10.png", "in/dog/10.png"], gray, "files")
    assert results("files") == ["cat/10.png", "dog/10 (2).png", "dog/10.png"]
    denoise("in/cat/2.jpg", gray, "several", n=2)
    assert results("several") == ["2-1.png", "2-2.png"]


def test_a_zips_members_stay_inside_the_run(gray):
    with zipfile.ZipFile("in.zip", "w") as archive:
        for name in ("/a/1.png", "C:/2.png", "../3.png"):
            archive.writestr(name, save_image(Path("x.png"), flat(9)).read_bytes())
    denoise("in.zip", gray)
    assert results() == ["C%3A/2.png", "a/1.png"]


def test_a_result_inside_its_inputs_folder_is_no_input(gray):
    save_image(Path("in/a.png"), flat(100))
    denoise("in", gray, "in/first")
    assert denoise("in", gray, "in/second")["n"] == 1


def test_results_in_memory_are_saved_in_their_form_once_the_input_is_gone(gray):
    path, values = written(PICTURES["nifti"], (12, 10))
    edits = gray.edit(path, mask=HOLE, **QUICK)
    path.unlink()
    pickle.loads(pickle.dumps(edits)).save("out")
    assert np.array_equal(files.from_nibabel("out/images/10.nii.gz")[:, ~HOLE], values[:, ~HOLE])
    assert json.loads(Path("out/manifest.json").read_text())["edits"][2]["file"] == "images/10.nii.gz"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_photograph_keeps_its_profile_and_its_resolution_and_stands_upright(name, colour):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "A photographer"})
    save_image(Path(name), PHOTO, icc_profile=PROFILE, dpi=(300, 150), exif=exif)
    (record,) = denoise(name, colour)["restorations"]
    with Image.open(Path("out", record["file"])) as result:
        assert result.size == (12, 10)
        assert result.info["icc_profile"] == PROFILE
        assert list(map(float, result.info["dpi"])) == pytest.approx([150, 300], abs=0.02)
        assert result.getexif()[ExifTags.Base.Artist] == "A photographer"
        assert ExifTags.Base.Orientation not in result.getexif()


def test_a_gray_model_keeps_a_photographs_colours(gray):
    photo = np.broadcast_to(np.uint8([140, 120, 100]), (12, 10, 3)).copy()
    scribbled = np.where(HOLE[..., None], np.uint8([0, 255, 0]), photo)
    inpainted = gray.edit(save_image(Path("b.png"), scribbled), mask=HOLE, **QUICK)
    path = save_image(Path("a.png"), photo)
    enlarged = gray.restore(path, upscale=2, **QUICK)
    for result in (inpainted, gray.edit(path, n=2, strength=0.05, **QUICK), enlarged):
        red, _, blue = np.moveaxis(np.asarray(result.to_pil()[0], int), 2, 0)
        unclipped = (blue > 0) & (red < 255)
        assert unclipped.mean() > 0.5
        assert np.abs(red - blue - 40)[unclipped].max() <= 1


def test_an_enlarged_scan_stays_in_its_place(gray):
    for name in ("dicom", "nifti"):
        written(PICTURES[name], (8, 8))
    driftguide.restore(["10.dcm", "10.nii.gz"], gray, "out", upscale=2, **QUICK)
    given, result = pydicom.dcmread("10.dcm"), pydicom.dcmread("out/images/10.dcm")
    assert (result.PatientID, result.RescaleIntercept, result.ImageType[0]) == ("phantom", -1024, "DERIVED")
    assert result.SOPInstanceUID != given.SOPInstanceUID
    assert result.PixelSpacing == [0.25, 0.375]
    assert result.ImagePositionPatient == [10 - 0.75 / 4, 20 - 0.5 / 4, 30]
    volume = nibabel.load("out/images/10.nii.gz")
    corner = [-0.5, -0.5, 0, 1]
    np.testing.assert_allclose(volume.affine @ corner, files.AFFINE @ corner)
    assert volume.header.get_zooms() == (0.25, 0.375, 3)


def test_a_geotiff_stays_on_the_map(bands):
    place = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (42113, "s", 0, "0")]
    files.by_tifffile("a.tif", random_values(BANDS["band tiff"], (16, 20)), extratags=place)
    for out, size, scale, column in (("same", None, 10, 0), ("smaller", 8, 20, -1)):
        driftguide.edit("a.tif", bands, out, method="noise", size=size, **QUICK)
        with tifffile.TiffFile(f"{out}/images/a.tif") as result:
            tags = result.pages[0].tags
            assert tags.valueof(33550) == (scale, scale, 0)
            assert tags.valueof(33922) == (column, 0, 0, 5e5, 4e6, 0)
            assert tags.valueof(42113) == "0"


def test_scans_are_read_in_their_units():
    for name in ("dicom", "scaled nifti"):
        path, values = written(PICTURES[name], (8, 8))
        units = values - 1024 if name == "dicom" else values * 0.3 - 7
        assert driftguide.read_images(path).value_range == pytest.approx((units.min(), units.max()))


@pytest.mark.parametrize("name", ["10.dcm", "10.nii", "10.nii.gz"])
@pytest.mark.parametrize("kept", [0, 100, 200, 400])
def test_a_truncated_scan_is_named(name, kept):
    for form in ("dicom", "scaled nifti", "nifti"):
        written(PICTURES[form], (8, 8))
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        driftguide.read_images(name)


def test_scans_with_an_offset_use_the_whole_scale_and_keep_it_in_samples():
    form = PICTURES["offset png"]
    for seed in range(4):
        Path(f"in/{seed % 2}").mkdir(parents=True, exist_ok=True)
        form.write(Path(f"in/{seed % 2}/{seed}.png"), random_values(form, (8, 8), seed))
    assert driftguide.read_images("in")[0][0].std() > 0.5
    driftguide.train("in", "model", steps=2, **TINY)
    driftguide.sample("model", "out", n=1, **QUICK)
    sample = form.read(Path("out/images/0.png"))
    assert form.span[0] <= sample.min() < sample.max() <= form.span[1]


def test_scans_in_other_units_than_the_models_are_refused(bands):
    scan = random_values(BANDS["band stack"], (8, 8)).astype(float)
    scan[0, 0, 0] = 5000
    assert len(bands.edit(scan, method="noise", **QUICK)) == 2
    scan[1, ..., 3] *= 10
    with pytest.raises(InputError, match=r"samples\[1\], channel 4 runs from .* but the model knows"):
        bands.edit(scan, method="noise", **QUICK)


def test_the_mask_among_the_inputs_is_not_edited(gray):
    save_image(Path("in/photo.png"), PHOTO)
    save_image(Path("in/hole.png"), HOLE)
    driftguide.edit("in", gray, "out", mask="in/../in/hole.png", **QUICK)
    assert results() == ["photo.png"]


def test_an_enlarged_sprite_has_no_fringe():
    sprite = np.where(HOLE[..., None], np.uint8([0, 0, 120, 255]), np.uint8([255, 0, 0, 0]))
    driftguide.restore(save_image(Path("a.png"), sprite), out="out", upscale=4)
    result = files.from_pillow("out/images/a.png")
    outline = (result[..., 3] > 32) & (result[..., 3] < 200)
    assert np.abs(result[outline, :3] - np.array([0, 0, 120])).max() < 12
