"""The laws that every crossing obeys, unless it is refused. Each takes a crossing and its plain results."""

import json
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
import torch

import driftguide
from driftguide import InputError
from tests.laws.crossings import LEVELS, items

# Values that differ from every default, and so far that they must show.
OPTIONS = {
    "guidance": 0.01,
    "scale": 0.001,
    "cap": 0.0001,
    "directions": 0.9,
    "cfg_scale": 5,
    "interval": (0, 0),
    "steps": 3,
    "eta": 0.3,
}


def planes(samples):
    return samples.planes(samples.images)


def distance(first, second):
    assert [one.shape for one in first] == [one.shape for one in second]
    return max(float((one - other).abs().max()) for one, other in zip(first, second, strict=True))


def odd_neighbours(crossing):
    """Inputs unlike the usual ones, as far as the kind of data can hold them."""
    (usual,) = crossing.misses(1)
    gapped = usual.clone()
    gapped[..., 2] = torch.nan
    larger = torch.cat([usual, usual], 2)
    can_hold_gaps = not crossing.kind.has_picture_files and crossing.aim != "none"
    return [-usual, *[gapped] * can_hold_gaps, *[larger] * (usual.shape[1] > 1)]


def a_result_does_not_depend_on_the_other_inputs(crossing, plain):
    if not crossing.takes_inputs:
        assert distance(planes(crossing.run({"n": 3}, batch_size=1))[:2], planes(plain)) < 2e-3
        return
    _, second = crossing.misses()
    for neighbour in odd_neighbours(crossing):
        with suppress(InputError):
            beside = crossing.run(crossing.inputs([neighbour, second]))
            assert distance(planes(beside)[1:], planes(plain)[1:]) < 2e-3


def what_meets_the_aim_is_left_nearly_alone(crossing, plain):
    # Noise and masks are requests for change, and the classifier can judge only its own aims.
    is_judged = crossing.aim in ("class", "number", "class and avoid")
    if crossing.command != "edit" or not is_judged or "mask" in crossing.options():
        return
    if crossing.options().get("method") == "noise" and not crossing.model.backbone.crops:
        return
    inputs = crossing.inputs(items(crossing.kind, ["early"], [sum(LEVELS) / 2]))
    changes = {}
    if crossing.aim == "number":
        reading = crossing.run(inputs).manifest["edits"][0]["targets"]["level"]["before"]
        changes = {"targets": {"level": reading}}
    for guidance in (0, 1):
        (record,) = crossing.run(inputs, guidance=guidance, **changes).manifest["edits"]
        assert record["change"] < 0.01


def the_output_reads_back(crossing, plain):
    usual, _ = crossing.misses()
    sets = [[usual, usual]]
    if crossing.takes_inputs and usual.shape[1] > 1 and "mask" not in crossing.options():
        wider = torch.cat([usual, usual], 2)
        sets += [[wider, wider], [usual, wider]]
    for number, given in enumerate(sets):
        inputs = crossing.inputs(given)
        try:
            results = crossing.run(inputs)
        except InputError:
            assert number
            continue
        out = results.save(f"saved-{number}")
        assert driftguide.inspect(out)["count"] == 2
        saved = driftguide.read_images(out)
        assert saved.class_names == results.classes
        for index, expected in enumerate(planes(results)):
            like_the_model = saved.as_format(crossing.model.image.at_size(*saved.format.shape[1:]))
            assert distance([like_the_model.whole(index)], [expected]) < 1e-2


def an_option_changes_the_result_or_is_refused(crossing, plain):
    inputs = crossing.inputs(crossing.misses())
    for name, value in (OPTIONS | ({"strength": 0.3} if crossing.command == "edit" else {})).items():
        with suppress(InputError):
            assert distance(planes(crossing.run(inputs, **{name: value})), planes(plain)) > 0, name


def guidance_0_is_unguided(crossing, plain):
    if crossing.aim == "none" or crossing.command == "edit":
        return
    inputs = crossing.inputs(crossing.misses())
    unguided = type(crossing)(crossing.model, crossing.kind, crossing.usage, "none").run(inputs)
    assert distance(planes(crossing.run(inputs, guidance=0)), planes(unguided)) < 1e-5


def a_kill_loses_one_batch_at_most(crossing, plain):
    """A copy of the folder in the middle of a batch is what `kill -9` would leave."""
    if crossing.aim == "own guide":
        return  # A manifest cannot tell whether the user's code has changed, so such a run is never finished.
    inputs = crossing.inputs(crossing.misses(3))
    begun = []

    def copy_in_the_last_batch(done, total):
        begun.extend([done] * (done == 1))
        if len(begun) == 3 and done == 1:
            shutil.copytree("whole", "killed")

    whole = crossing.write(inputs, "whole", batch_size=1, progress=copy_in_the_last_batch)
    left = json.loads(Path("killed/manifest.json").read_bytes())
    assert left["count"] == 2
    # The manifest is written after each batch, so it must not grow with the run.
    assert not left.keys() & {"edits", "restorations", "targets", "target_turns", "images"}
    finished = crossing.write(inputs, "killed", batch_size=1, progress=copy_in_the_last_batch)
    assert len(begun) == 4
    assert finished | {"seconds": 0, "out": ""} == whole | {"seconds": 0, "out": ""}
    files = [
        {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}
        for folder in ("whole", "killed")
    ]
    assert files[0].keys() == files[1].keys()
    for path in files[0].keys() - {Path("manifest.json"), Path("sheet.png"), Path("grid.png")}:
        assert files[0][path] == files[1][path], path


def the_seed_decides_and_progress_shows_and_cancels(crossing, plain):
    inputs = crossing.inputs(crossing.misses())
    reports = []
    again = crossing.run(inputs, progress=lambda *report: reports.append(report))
    assert distance(planes(again), planes(plain)) == 0
    # The count starts again in each batch.
    assert all(after >= before or after == 1 for (before, _), (after, _) in pairwise(reports))
    assert all(0 < done <= total for done, total in reports)
    assert reports

    def cancel(*_):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        crossing.write(inputs, "cancelled", progress=cancel)
    assert not Path("cancelled").exists()


LAWS = [
    a_result_does_not_depend_on_the_other_inputs,
    what_meets_the_aim_is_left_nearly_alone,
    guidance_0_is_unguided,
    the_seed_decides_and_progress_shows_and_cancels,
    the_output_reads_back,
    an_option_changes_the_result_or_is_refused,
    a_kill_loses_one_batch_at_most,
]


def check(crossing, laws=LAWS):
    """Check the laws, and return the refusal if the crossing is refused."""
    try:
        plain = crossing.run(crossing.inputs(crossing.misses()))
    except InputError as refusal:
        assert "\n" not in str(refusal)  # noqa: PT017
        return refusal
    for law in laws:
        law(crossing, plain)
    return None
