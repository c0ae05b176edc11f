"""Loading one network of diffusers or transformers, from a folder whose weights may still be on the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from driftguide.checkpoints import hub
from driftguide.checkpoints.diffusers_files import component_forms
from driftguide.checkpoints.specs import HubReference
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.extras import import_extra
from driftguide.support.tensors import check_weights_file, memory_for_weights


class Component(NamedTuple):
    folder: Path
    hub: HubReference | None
    name: str
    """The component's folder inside `folder`. It is empty for a network that is published alone."""

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def load(self, kind: Any, library: str, dtype: torch.dtype, device: torch.device) -> Any:
        """The frozen network, of the class `kind` of that library."""
        forms = component_forms(library, half_first=dtype.itemsize == 2 and self.hub is not None)
        form = hub.fetch_weights(self.folder, self.hub, self.name, forms)
        for pattern in form.patterns:
            for path in self.path.glob(pattern):
                check_weights_file(path)
        with self.reading(), torch.inference_mode(False):
            network, report = kind.from_pretrained(
                self.path,
                variant=form.variant.removeprefix(".") or None,
                use_safetensors=form.suffix == ".safetensors",
                output_loading_info=True,
                **{"torch_dtype" if library == "diffusers" else "dtype": dtype},
            )
            if missing := sorted(report["missing_keys"]):
                raise InputError(
                    f"In {self.hub or self.folder}, the {self.name or 'network'} has no weights for "
                    f"{missing[0]}. Download or copy it again."
                )
            return nn.Module.to(network.requires_grad_(False).eval(), device)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Silence diffusers and transformers, and turn their errors into one that names the component."""
        libraries = [
            import_extra(f"{name}.utils.logging", "latent") for name in ("diffusers", "transformers")
        ]
        levels = [library.get_verbosity() for library in libraries]
        for library in libraries:
            library.set_verbosity_error()
            library.disable_progress_bar()
        owner = f"the {self.name or 'network'} of {self.hub or self.folder}"
        remedy = "Download or copy it again."
        try:
            with memory_for_weights(owner), as_input_error(f"Cannot load {owner}", remedy, Exception):
                yield
        finally:
            for library, level in zip(libraries, levels, strict=True):
                library.set_verbosity(level)
