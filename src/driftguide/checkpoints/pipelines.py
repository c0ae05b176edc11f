"""A diffusers latent pipeline, whose components are fetched and loaded one at a time, as they are needed."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
from driftguide.checkpoints.components import Component
from driftguide.checkpoints.diffusers_files import INDEX, SCHEDULER
from driftguide.checkpoints.diffusers_schedulers import TimestepSpacing, listed_scheduler, read_process
from driftguide.checkpoints.pipeline_files import FAMILIES, check_family, listed_components, read_config
from driftguide.checkpoints.specs import HubReference
from driftguide.data.pixels import ImageFormat
from driftguide.results import Facts, Manifest
from driftguide.sampling.registry import SAMPLERS
from driftguide.support.console import log
from driftguide.support.declarations import given
from driftguide.support.devices import HOST, moved
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra
from driftguide.support.files import read_json
from driftguide.support.names import distinct_names
from driftguide.support.tensors import memory_for_weights, parameter_count

_STEPS = 25
# The scale of Stable Diffusion's latents, which diffusers gives to any autoencoder that names none.
_USUAL_SCALE = 0.18215
_HASHED_BYTES = 2**20
_RENAMED = {"CLIPFeatureExtractor": "CLIPImageProcessor", "Transformer2DModel": "DiTTransformer2DModel"}


@dataclass(frozen=True)
class StoredPipeline:
    folder: Path
    hub: HubReference | None
    family: str
    training_folder: None = None
    _text_pipelines: dict[torch.dtype, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def read(cls, folder: Path, reference: HubReference | None) -> Self:
        pipeline = cls(folder, reference, check_family(folder, str(reference or folder)))
        pipeline.spec  # noqa: B018 - it checks the configs
        return pipeline

    def __str__(self) -> str:
        return str(self.hub or self.folder)

    @cached_property
    def spec(self) -> ProcessSpec:
        denoiser = self._meta_denoiser.config
        autoencoder = self._autoencoder_config
        if denoiser.in_channels != autoencoder["latent_channels"]:
            raise InputError(
                f"In {self}, the denoiser takes {denoiser.in_channels} channels and the latents have "
                f"{autoencoder['latent_channels']}, as in a model for inpainting. Use a plain one."
            )
        size = denoiser.sample_size
        sides = (size, size) if isinstance(size, int) else size or (0, 0)
        height, width = (side * self._downscale for side in sides)
        usual = given({"cfg_scale": FAMILIES[self.family].cfg_scale})
        values = read_process(*self._scheduler)
        values["image"] = {"channels": autoencoder["in_channels"], "height": height, "width": width}
        values["classes"] = self._classes()
        steps = {name: max(_STEPS, kind.defaults["steps"]) for name, kind in SAMPLERS.items()}
        values["recommended"] = {
            name: usual | given({"steps": count, "span": self.span(count)}) for name, count in steps.items()
        }
        return ProcessSpec.parse(values, f"Unsupported {self}")

    def span(self, steps: int) -> tuple[int, int] | None:
        """The lowest and the highest timestep that the pipeline's scheduler would take, if it is discrete."""
        spacing = TimestepSpacing.read(*self._scheduler)
        return spacing.span(steps) if spacing else None

    @property
    def image(self) -> ImageFormat:
        return self.spec.image

    @property
    def takes_prompts(self) -> bool:
        return "text_encoder" in FAMILIES[self.family].components

    @property
    def activations(self) -> int:
        config = self._meta_denoiser.config
        positions = self.spec.image.height * self.spec.image.width // self._downscale**2
        if "block_out_channels" in config:
            return config.block_out_channels[0] * positions
        return config.num_attention_heads * config.attention_head_dim * positions // config.patch_size**2

    @cached_property
    def digest(self) -> str:
        """A hash of the hub's revision, or else of each file's two ends. Whole files would take seconds."""
        hashed = hashlib.sha256(str(self.hub).encode())
        if not self.hub:
            for component in self._listed:
                for path in sorted(filter(Path.is_file, (self.folder / component).glob("*"))):
                    hashed.update(_ends(path))
        return hashed.hexdigest()[:16]

    def as_denoiser(self) -> NoReturn:
        raise InputError(
            f"{self} is a latent pipeline, whose networks are diffusers' own, so driftguide cannot train or "
            "save them. `driftguide train-classifier` makes a classifier for it."
        )

    def without_decoder(self) -> Self:
        return self

    def place(self, folder: Path) -> None:
        """Put nothing into a classifier's folder, as a pipeline is too large to copy."""

    def references(self, folder: Path) -> dict[str, Any]:
        """The fields by which a classifier in `folder` finds this pipeline again."""
        path = None if self.hub else os.path.relpath(self.folder.resolve(), folder.resolve())
        return {"denoiser": self.hub, "pipeline": path}

    def backbone(self, device: torch.device, name: str) -> PipelineBackbone:
        config = self._autoencoder_config
        scale = self._latent_scale
        shift = (config.get("shift_factor") or 0.0) if self.family == "StableDiffusion3Pipeline" else 0.0
        # An autoencoder overflows in float16, and is small enough to run in float32.
        autoencoder = cache(partial(self._load, self._autoencoder_name, torch.float32, device))
        codec = Latents(
            autoencoder, self.spec.image, config["latent_channels"], self._downscale, scale, shift, device
        )
        return PipelineBackbone(self, codec, name)

    def identity(self) -> Manifest:
        return {"hub": str(self.hub) if self.hub else None, "denoiser_digest": self.digest}

    def facts(self) -> Facts:
        parameters = parameter_count(self._meta_denoiser)
        own = {"hub": self.hub and str(self.hub), "pipeline": self.family, "parameters": parameters}
        return {"family": "latent", "denoiser": self.spec.facts() | own}

    def denoiser(self, dtype: torch.dtype, device: torch.device) -> nn.Module:
        return self._load(self._denoiser_name, dtype, device)

    def encode_prompt(self, text: str, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
        """The denoiser's inputs for a prompt. Between prompts, the encoders wait in the host's memory."""
        if dtype not in self._text_pipelines:
            names = [name for name in self._listed if name.startswith(("text_encoder", "tokenizer"))]
            self._text_pipelines[dtype] = self._pipeline(names, dtype, HOST)
        pipeline = self._text_pipelines[dtype]
        networks = [part for part in pipeline.components.values() if isinstance(part, nn.Module)]
        encoders = nn.ModuleList(network for network in networks if network is not self._meta_denoiser)
        others = dict.fromkeys(signature(pipeline.encode_prompt).parameters.keys() & {"prompt_2", "prompt_3"})
        with (
            memory_for_weights(f"the text encoders of {self}"),
            moved(encoders, device, HOST),
            torch.no_grad(),
        ):
            encoded = pipeline.encode_prompt(
                text, **others, device=device, num_images_per_prompt=1, do_classifier_free_guidance=False
            )
        pooled = {"pooled_projections": encoded[2].to(dtype)} if others else {}
        return {"encoder_hidden_states": encoded[0].to(dtype), **pooled}

    def safety_check(self, device: torch.device) -> Callable[[Tensor], Sequence[bool]] | None:
        """The pipeline's safety checker, if it has one, as a function that flags images."""
        if "safety_checker" not in self._listed:
            return None
        pipeline = self._pipeline(["safety_checker", "feature_extractor"], torch.float32, device)
        check = pipeline.run_safety_checker
        return lambda images: [bool(flag) for flag in check(images.clone(), device, torch.float32)[1]]

    @cached_property
    def _listed(self) -> dict[str, tuple[str, str]]:
        return listed_components(self.folder)

    @property
    def _scheduler(self) -> tuple[Path, str | None]:
        """The scheduler's config, and its class as the index names it."""
        return self.folder / "scheduler" / SCHEDULER, listed_scheduler(self.folder / INDEX)

    @cached_property
    def _latent_scale(self) -> float:
        """A VQModel was trained unscaled if it has diffusers' default, which saving it again writes down."""
        named = self._autoencoder_config.get("scaling_factor")
        if self._listed[self._autoencoder_name][1] != "VQModel":
            return named or _USUAL_SCALE
        if named != _USUAL_SCALE:
            return named or 1.0
        log.warning(
            f"The VQModel of {self} has diffusers' default 'scaling_factor', so its latents are taken as "
            f"unscaled. If it was really trained with that factor, write {_USUAL_SCALE}01 into its config."
        )
        return 1.0

    @property
    def _denoiser_name(self) -> str:
        return next(iter(FAMILIES[self.family].components))

    @property
    def _autoencoder_name(self) -> str:
        return list(FAMILIES[self.family].components)[1]

    @cached_property
    def _autoencoder_config(self) -> dict[str, Any]:
        """The autoencoder's config, with diffusers' defaults for all but the scaling factor."""
        parameters = signature(self._class(self._autoencoder_name)).parameters
        defaults = {name: one.default for name, one in parameters.items() if name != "scaling_factor"}
        return defaults | read_config(self.folder, self._autoencoder_name, str(self))

    @cached_property
    def _downscale(self) -> int:
        return 2 ** (len(self._autoencoder_config["block_out_channels"]) - 1)

    @cached_property
    def _meta_denoiser(self) -> Any:
        """The denoiser on the meta device, with its config and no weights."""
        config = read_config(self.folder, self._denoiser_name, str(self))
        with self._component(self._denoiser_name).reading(), torch.device("meta"):
            kind = self._class(self._denoiser_name)
            known = signature(kind).parameters
            return kind.from_config({name: value for name, value in config.items() if name in known})

    def _classes(self) -> list[str] | None:
        count = self._meta_denoiser.config.get("num_embeds_ada_norm") or 0
        names = read_json(self.folder / INDEX).get("id2label") or {}
        return distinct_names([str(names.get(str(label), label)) for label in range(count)]) or None

    def _class(self, component: str) -> Any:
        library, name = self._listed[component]
        module = "diffusers.pipelines.stable_diffusion" if library == "stable_diffusion" else library
        with self._component(component).reading():
            return getattr(import_extra(module, "latent"), _RENAMED.get(name, name))

    def _pipeline(self, components: Sequence[str], dtype: torch.dtype, device: torch.device) -> Any:
        """A diffusers pipeline in which only those components are loaded, for the sake of its methods."""
        parts = {name: self._load(name, dtype, device) for name in components}
        parts |= {self._denoiser_name: self._meta_denoiser, "requires_safety_checker": False}
        kind = getattr(import_extra("diffusers", "latent"), self.family)
        return kind(**{name: parts.get(name) for name in signature(kind).parameters})

    def _load(self, component: str, dtype: torch.dtype, device: torch.device) -> Any:
        kind: Any = self._class(component)
        if not issubclass(kind, nn.Module):
            hub.fetch_files(self.hub, component)
            with self._component(component).reading():
                return kind.from_pretrained(self.folder / component)
        return self._component(component).load(kind, self._listed[component][0], dtype, device)

    def _component(self, name: str) -> Component:
        return Component(self.folder, self.hub, name)


def _ends(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_HASHED_BYTES)
        file.seek(max(0, path.stat().st_size - _HASHED_BYTES))
        return start + file.read()
