"""Controls for what a model can be asked beside its classes: attributes, and a prompt."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import gradio as gr

import driftguide

_SLIDER_STEPS = 100


class AimControls:
    """The controls for attributes and prompts. `options` turns the values of their `inputs` into options."""

    def __init__(self, model: driftguide.Model) -> None:
        self.inputs: list[Any] = []
        self._readers: list[tuple[slice, Callable[..., dict[str, Any]]]] = []
        attributes = model.attributes[1:] if model.classes else model.attributes
        with gr.Row(visible=bool(attributes) or model.backbone.takes_prompts):
            for column, group in groupby(attributes, lambda attribute: attribute.column):
                if column:
                    self._findings(column, [finding.name for finding in group])
                    continue
                for attribute in group:
                    (self._number if attribute.range else self._choice)(attribute)
            if model.backbone.takes_prompts:
                boxes = [gr.Textbox(label=label) for label in ("Prompt", "Negative prompt")]
                self._add(boxes, lambda prompt, negative: {"prompt": prompt, "negative_prompt": negative})

    def options(self, values: Sequence[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for own, read in self._readers:
            for name, value in read(*values[own]).items():
                if value:
                    found[name] = [*found.get(name, []), value] if name == "targets" else value
        return found

    def _add(self, controls: list[Any], read: Callable[..., dict[str, Any]]) -> None:
        self._readers.append((slice(len(self.inputs), len(self.inputs) + len(controls)), read))
        self.inputs += controls

    def _number(self, attribute: Any) -> None:
        spread = attribute.range
        step = 10 ** math.floor(math.log10((spread.high - spread.low) / _SLIDER_STEPS))
        low, middle, high = (_on_step(value, step) for value in (spread.low, spread.mean, spread.high))
        with gr.Column(min_width=280):
            slider = gr.Slider(low, high, middle, step=step, label=attribute.name)
            chosen = gr.Checkbox(label=f"Steer {attribute.name}")
        # In the browser, as an answer from the server could come after Generate and cancel the run.
        slider.input(None, None, chosen, js="() => true")
        self._add([chosen, slider], lambda on, value: {"targets": on and f"{attribute.name}={value:.12g}"})

    def _choice(self, attribute: Any) -> None:
        box = gr.Dropdown([("(any)", ""), *attribute.classes], value="", label=attribute.name)
        self._add([box], lambda name: {"targets": name and f"{attribute.name}={name}"})

    def _findings(self, column: str, names: list[str]) -> None:
        box = gr.Dropdown(names, value=[], multiselect=True, label=column)
        self._add([box], lambda chosen: {"targets": chosen and f"{column}={'|'.join(chosen)}"})


def _on_step(value: float, step: float) -> float:
    return float(f"{round(value / step) * step:.12g}")
