"""A diffusers latent pipeline, whose components are fetched and loaded one at a time, as they are needed."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from inspect import signature
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from driftguide.backbones.latents import Latents
from driftguide.backbones.network import ProcessSpec
from driftguide.backbones.pipeline import PipelineBackbone
from driftguide.checkpoints import hub
from driftguide.checkpoints.diffusers_files import INDEX, SCHEDULER
from driftguide.checkpoints.diffusers_schedulers import listed_scheduler, read_process
from driftguide.checkpoints.pipeline_files import FAMILIES, check_family, listed_components, read_config
from driftguide.checkpoints.specs import HubReference
from driftguide.results import Facts, Manifest
from driftguide.sampling.registry import SAMPLERS
from driftguide.support.declarations import given
from driftguide.support.errors import InputError, first_line
from driftguide.support.extras import import_extra
from driftguide.support.files import read_json
from driftguide.support.names import distinct_names
from driftguide.support.tensors import parameter_count

_STEPS = 25
_HASHED_BYTES = 2**20
_RENAMED = {"CLIPFeatureExtractor": "CLIPImageProcessor", "Transformer2DModel": "DiTTransformer2DModel"}


@dataclass(frozen=True)
class StoredPipeline:
    folder: Path
    hub: HubReference | None
    family: str
    training_folder: None = None

    @classmethod
    def read(cls, folder: Path, reference: HubReference | None) -> Self:
        pipeline = cls(folder, reference, check_family(folder, str(reference or folder)))
        pipeline.spec  # noqa: B018 - it checks the configs
        return pipeline

    def __str__(self) -> str:
        return str(self.hub or self.folder)

    @cached_property
    def spec(self) -> ProcessSpec:
        denoiser = self._outline.config
        autoencoder = self._autoencoder
        if denoiser.in_channels != autoencoder["latent_channels"]:
            raise InputError(
                f"In {self}, the denoiser takes {denoiser.in_channels} channels and the latents have "
                f"{autoencoder['latent_channels']}, as in a model for inpainting. Use a plain one."
            )
        side = denoiser.sample_size
        height, width = (side, side) if isinstance(side, int) else side or (0, 0)
        usual = given({"cfg_scale": FAMILIES[self.family].cfg_scale})
        values = read_process(
            self.folder / "scheduler" / SCHEDULER, listed_scheduler(self.folder / INDEX)
        ) | {
            "image": {
                "channels": autoencoder["in_channels"],
                "height": height * self._factor,
                "width": width * self._factor,
            },
            "classes": self._classes(),
            "recommended": {
                name: usual | {"steps": max(_STEPS, kind.defaults["steps"])}
                for name, kind in SAMPLERS.items()
            },
        }
        return ProcessSpec.parse(values, f"Unsupported {self}")

    @property
    def takes_prompts(self) -> bool:
        return "text_encoder" in FAMILIES[self.family].components

    @property
    def activations(self) -> int:
        config = self._outline.config
        places = self.spec.image.height * self.spec.image.width // self._factor**2
        if "block_out_channels" in config:
            return config.block_out_channels[0] * places
        return config.num_attention_heads * config.attention_head_dim * places // config.patch_size**2

    @cached_property
    def digest(self) -> str:
        """Of the revision, or else of the ends of each file. Reading them whole would take seconds."""
        hashed = hashlib.sha256(str(self.hub).encode())
        for name in () if self.hub else listed_components(self.folder):
            for path in sorted(filter(Path.is_file, (self.folder / name).glob("*"))):
                with path.open("rb") as file:
                    hashed.update(file.read(_HASHED_BYTES))
                    file.seek(max(0, path.stat().st_size - _HASHED_BYTES))
                    hashed.update(file.read())
        return hashed.hexdigest()[:16]

    def as_denoiser(self) -> NoReturn:
        raise InputError(
            f"{self} is a latent pipeline, whose networks are diffusers' own, so driftguide cannot train or "
            "save them. `driftguide train-classifier` makes a classifier for it."
        )

    def place(self, folder: Path) -> None:
        """It is too large to copy."""

    def references(self, folder: Path) -> dict[str, Any]:
        """How a classifier in `folder` finds it again."""
        path = None if self.hub else os.path.relpath(self.folder.resolve(), folder.resolve())
        return {"denoiser": self.hub, "pipeline": path}

    def backbone(self, device: torch.device, name: str) -> PipelineBackbone:
        config = self._autoencoder
        # diffusers gives a VQModel without the field Stable Diffusion's factor. Those were trained with none.
        is_quantised = self._listed[self._names[1]][1] == "VQModel"
        scale = config.get("scaling_factor", 1.0 if is_quantised else 0.18215)
        shift = (config.get("shift_factor") or 0.0) if self.family == "StableDiffusion3Pipeline" else 0.0
        # An autoencoder overflows in float16, and is small enough to do without.
        autoencoder = cache(partial(self._load, self._names[1], torch.float32, device))
        codec = Latents(
            autoencoder, self.spec.image, config["latent_channels"], self._factor, scale, shift, device
        )
        return PipelineBackbone(self, codec, name)

    def identity(self) -> Manifest:
        return {"hub": str(self.hub) if self.hub else None, "denoiser_digest": self.digest}

    def facts(self) -> Facts:
        own = {
            "hub": self.hub and str(self.hub),
            "pipeline": self.family,
            "parameters": parameter_count(self._outline),
        }
        return {"family": "latent", "denoiser": self.spec.facts() | own}

    def denoiser(self, dtype: torch.dtype, device: torch.device) -> nn.Module:
        return self._load(self._names[0], dtype, device)

    def encode_prompt(self, text: str, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
        """The pipeline's own method does it. Between prompts, the encoders wait in the host's memory."""
        if dtype not in self._readers:
            names = [name for name in self._listed if name.startswith(("text_encoder", "tokenizer"))]
            self._readers[dtype] = self._pipeline(
                {name: self._load(name, dtype, torch.device("cpu")) for name in names}
            )
        pipeline = self._readers[dtype]
        encoders = [
            part
            for part in pipeline.components.values()
            if isinstance(part, nn.Module) and part is not self._outline
        ]
        others = dict.fromkeys(signature(pipeline.encode_prompt).parameters.keys() & {"prompt_2", "prompt_3"})
        with torch.inference_mode(False), torch.no_grad():
            nn.ModuleList(encoders).to(device)
            encoded = pipeline.encode_prompt(
                text, **others, device=device, num_images_per_prompt=1, do_classifier_free_guidance=False
            )
            nn.ModuleList(encoders).cpu()
        pooled = {"pooled_projections": encoded[2].to(dtype)} if others else {}
        return {"encoder_hidden_states": encoded[0].to(dtype), **pooled}

    def safety_check(self, device: torch.device) -> Callable[[Tensor], Sequence[bool]] | None:
        if "safety_checker" not in self._listed:
            return None
        parts = {
            name: self._load(name, torch.float32, device) for name in ("safety_checker", "feature_extractor")
        }
        pipeline = self._pipeline(parts)
        return lambda images: [
            bool(flag) for flag in pipeline.run_safety_checker(images.clone(), device, torch.float32)[1]
        ]

    @cached_property
    def _readers(self) -> dict[torch.dtype, Any]:
        return {}

    @cached_property
    def _listed(self) -> dict[str, tuple[str, str]]:
        return listed_components(self.folder)

    @property
    def _names(self) -> list[str]:
        return list(FAMILIES[self.family].components)

    @cached_property
    def _autoencoder(self) -> dict[str, Any]:
        """Its config, with diffusers' defaults but for the scaling factor."""
        parameters = signature(self._class(self._names[1])).parameters
        defaults = {name: one.default for name, one in parameters.items() if name != "scaling_factor"}
        return defaults | read_config(self.folder, self._names[1], str(self))

    @cached_property
    def _factor(self) -> int:
        return 2 ** (len(self._autoencoder["block_out_channels"]) - 1)

    @cached_property
    def _outline(self) -> Any:
        """The denoiser with no weights."""
        config = read_config(self.folder, self._names[0], str(self))
        with self._reading(self._names[0]), torch.device("meta"):
            kind = self._class(self._names[0])
            return kind.from_config(
                {name: value for name, value in config.items() if name in signature(kind).parameters}
            )

    def _classes(self) -> list[str] | None:
        count = self._outline.config.get("num_embeds_ada_norm")
        names = read_json(self.folder / INDEX).get("id2label") or {}
        return (
            distinct_names([str(names.get(str(label), label)) for label in range(count)]) if count else None
        )

    def _class(self, component: str) -> Any:
        library, name = self._listed[component]
        module = "diffusers.pipelines.stable_diffusion" if library == "stable_diffusion" else library
        with self._reading(component):
            return getattr(import_extra(module, "latent"), _RENAMED.get(name, name))

    def _pipeline(self, parts: dict[str, Any]) -> Any:
        """The family's own class around a few of its components, for the sake of its methods."""
        kind = getattr(import_extra("diffusers", "latent"), self.family)
        parameters = signature(kind).parameters
        absent = dict.fromkeys(parameters) | {"requires_safety_checker": False}
        return kind(**{name: (absent | {self._names[0]: self._outline} | parts)[name] for name in parameters})

    def _load(self, component: str, dtype: torch.dtype, device: torch.device) -> Any:
        kind: Any = self._class(component)
        if not issubclass(kind, nn.Module):
            hub.fetch_files(self.hub, component)
            with self._reading(component):
                return kind.from_pretrained(self.folder / component)
        variant = hub.fetch_weights(self.folder, self.hub, component, half=dtype.itemsize == 2)
        with self._reading(component), torch.inference_mode(False):
            precision = {"torch_dtype" if self._listed[component][0] == "diffusers" else "dtype": dtype}
            network, report = kind.from_pretrained(
                self.folder / component, variant=variant, output_loading_info=True, **precision
            )
            if missing := sorted(report["missing_keys"]):
                raise InputError(
                    f"In {self}, the {component} has no weights for {missing[0]}. Download or copy it again."
                )
            return nn.Module.to(network.requires_grad_(False).eval(), device)

    @contextmanager
    def _reading(self, component: str) -> Iterator[None]:
        """Both libraries talk much, and raise errors with no common base."""
        libraries = [
            import_extra(f"{name}.utils.logging", "latent") for name in ("diffusers", "transformers")
        ]
        levels = [library.get_verbosity() for library in libraries]
        for library in libraries:
            library.set_verbosity_error()
            library.disable_progress_bar()
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"Cannot load the {component} of {self} ({first_line(error)}). Download or copy it again."
            ) from error
        finally:
            for library, level in zip(libraries, levels, strict=True):
                library.set_verbosity(level)
