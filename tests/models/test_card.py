"""The model card of a model folder."""

from pathlib import Path

from huggingface_hub import ModelCard

import driftguide as dg
from tests.helpers import TINY


def test_a_trained_or_converted_folder_has_a_card_that_the_hub_reads(trained):
    dg.convert(trained, "copy", class_names=["lying", "standing"])
    for folder, classes in ((trained, "across, down"), (Path("copy"), "lying, standing")):
        card = ModelCard.load(folder / "README.md")
        assert card.data.library_name == "driftguide"
        for fact in ("8×8 gray", classes, "300 steps", "Held-out accuracy", "sample MODEL --class all"):
            assert fact in card.text
        assert str(trained) not in card.content


def test_more_training_updates_the_card_and_keeps_what_the_user_wrote(bars):
    card = Path("run/README.md")
    dg.train(bars, "run", steps=2, **TINY)
    card.write_bytes(card.read_bytes().replace(b"tags:", b"license: mit\ntags:") + b"Bars of my own.")
    dg.train(bars, "run", steps=3, **TINY)
    assert all(part in card.read_bytes() for part in (b"license: mit", b"3 steps", b"Bars of my own."))
    card.write_text("All mine.")
    dg.train(bars, "run", steps=4, **TINY)
    assert card.read_text() == "All mine."
