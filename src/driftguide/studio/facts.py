"""The tab Model: what it is, and how it trained."""

from collections.abc import Mapping
from typing import Any

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.view import render
from driftguide.studio.workspace import Workspace

TITLES = {
    "accuracy": "The classifier's accuracy at each noise level",
    "denoiser-loss": "The denoiser's training",
    "classifier-loss": "The classifier's training",
}


def model_tab(workspace: Workspace) -> None:
    model = workspace.model
    facts = driftguide.inspect(model)
    drawn = driftguide.draw_training(model, workspace.folder)
    page = render(
        "facts.html",
        summary=f"{_what_it_is(model, facts)} {_how_it_steers(model, facts)}",
        charts={TITLES[name]: Image.open(path) for name, path in drawn.items()},
        details={name: in_words(facts[name]) for name in ("classes", "denoiser", "classifier", "defaults")},
    )
    gr.HTML(page, js_on_load=None, elem_id="facts")


def _what_it_is(model: driftguide.Model, facts: Mapping[str, Any]) -> str:
    millions = facts["denoiser"]["parameters"] / 1e6
    return (
        f"{model.names['model']} is a diffusion model of {millions:,.{1 if millions >= 1 else 3}f} million "
        f"parameters that draws {model.kind}."
    )


def _how_it_steers(model: driftguide.Model, facts: Mapping[str, Any]) -> str:
    if model.attributes and not model.classes:
        return f"Its classifier steers it by {', '.join(map(str, model.attributes))}."
    if not model.classes:
        return "It has no classifier, so it cannot be steered to a class."
    classes = f"{len(model.classes):,} classes"
    if not model.has_classifier:
        return f"It learned its {classes} from labels, and has no classifier."
    if not facts["accuracy_by_noise"]:
        return f"Its classifier steers it to {classes}, and came with no record of its accuracy."
    cleanest = min(facts["accuracy_by_noise"], key=lambda row: row["noise"])
    return (
        f"Its classifier steers it to {classes}, and is right on {cleanest['accuracy']:.0%} of "
        f"{cleanest['images']:,} clean images that it never saw, where chance is {cleanest['chance']:.0%}."
    )


def in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {in_words(item)}" for name, item in value.items() if item)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "none")
