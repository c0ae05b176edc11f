"""Loading a transformers model from the hub or a folder, without running any code that comes with it."""

import os
from typing import Any

import torch

from driftguide.support.errors import InputError, first_line
from driftguide.support.extras import import_extra
from driftguide.support.hub_errors import from_hub


def load_pretrained(
    auto_class: str, name: str, extra: str, role: str, revision: str | None = None, **overrides: Any
) -> Any:
    """A frozen float32 network with all its weights from the checkpoint. `overrides` change its config."""
    transformers = import_extra("transformers", extra)
    transformers.logging.disable_progress_bar()
    # Given only .bin files, transformers would ask the hub to convert them, and print that thread's errors.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    remedy = "Check the name and the connection, or give a folder that holds the model."
    with from_hub(name, f"Cannot load '{name}' as {role}", remedy), torch.inference_mode(False):
        try:
            network, report = getattr(transformers, auto_class).from_pretrained(
                name,
                revision=revision,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
                **overrides,
            )
        except ImportError as error:
            raise InputError(
                f"'{name}' needs a library that is missing ({first_line(error)}). Install it."
            ) from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"'{name}' is not {role}: it has no weights for {missing[0]}. Give one that is.")
    return network.requires_grad_(False).eval()
