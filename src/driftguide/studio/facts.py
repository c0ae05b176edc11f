"""The tab Model: what it is, and how it trained."""

from typing import Any

import gradio as gr

import driftguide
from driftguide.studio.workspace import Workspace, titled_picture

_TITLES = {
    "accuracy": "The classifier's accuracy at each noise level",
    "denoiser-loss": "The denoiser's training",
    "classifier-loss": "The classifier's training",
}


def model_tab(workspace: Workspace) -> None:
    model = workspace.model
    facts = driftguide.inspect(model)
    rows = {"model": model.names["model"], "images": model.image}
    rows |= {name: facts[name] or "none" for name in ("classes", "denoiser", "classifier", "defaults")}
    text = "\n".join(f"{name.capitalize()}: {_in_words(value)}" for name, value in rows.items())
    gr.Textbox(text, show_label=False, interactive=False, lines=len(rows), elem_id="facts")
    curves = driftguide.draw_training(model, workspace.new_folder())
    with gr.Row():
        for name, path in curves.items():
            titled_picture(_TITLES[name], value=str(path))
    if "denoiser-loss" not in curves:
        gr.Markdown("The denoiser came without a record of its training.")


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {item}" for name, item in value.items() if item)
    return ", ".join(value) if isinstance(value, list) else str(value)
