"""The backbone of a diffusers latent pipeline. diffusers runs every network."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor, nn

from driftguide.acceleration.choice import candidates
from driftguide.backbones.backbone import Backbone, BoundRequest, Call
from driftguide.backbones.latents import Latents
from driftguide.backbones.network import ProcessSpec
from driftguide.diffusion.prediction import Denoiser, network_denoiser
from driftguide.diffusion.schedule import Schedule
from driftguide.sampling.defaults import Defaults
from driftguide.support.console import log
from driftguide.support.devices import HOST, moved
from driftguide.support.errors import InputError

# From this size of the first feature map, 16 bits are worth their rounding on a CPU.
_LARGE = 2**18
_KEPT_PROMPTS = 8


class PipelineParts(Protocol):
    """The parts of a pipeline that its backbone needs. See `checkpoints.pipelines.StoredPipeline`."""

    @property
    def spec(self) -> ProcessSpec: ...

    @property
    def activations(self) -> int: ...

    @property
    def takes_prompts(self) -> bool: ...

    def span(self, steps: int) -> tuple[int, int] | None: ...

    def denoiser(self, dtype: torch.dtype, device: torch.device) -> nn.Module: ...

    def encode_prompt(self, text: str, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]: ...

    def safety_check(self, device: torch.device) -> Callable[[Tensor], Sequence[bool]] | None: ...


class PipelineBackbone(Backbone):
    """A backbone that loads each network on first use, so that a refusal comes before any download."""

    def __init__(self, parts: PipelineParts, codec: Latents, name: str) -> None:
        spec = parts.spec
        self.name = name
        self.device = codec.device
        self.codec = codec
        self.shape = codec.shape
        self.activations = parts.activations
        self.classes = spec.classes or []
        self.takes_prompts = parts.takes_prompts
        self.defaults = [Defaults.read("the pipeline", spec.recommended)]
        self.span = parts.span
        self._parts = parts
        self._schedule = spec.schedule.build()
        self._loaded: dict[torch.dtype, nn.Module] = {}
        self._prompt = lru_cache(_KEPT_PROMPTS)(self._encode)
        self._safety_check = cache(parts.safety_check)

    @property
    def network(self) -> nn.Module:  # type: ignore[override]
        return self._denoiser(getattr(torch, self.precision("auto")))

    @property
    def schedule(self) -> Schedule:
        return self._schedule

    def precision(self, asked: str, rows: int | None = None) -> str:
        if asked == "int8":
            raise InputError(f"{self.name} runs in float32 or bfloat16, not in int8. Change `precision`.")
        if asked != "auto":
            return asked
        has_bfloat16 = "bfloat16" in candidates(self.device)
        if self.device.type == "cpu":
            return "bfloat16" if has_bfloat16 and self.activations >= _LARGE else "float32"
        return "bfloat16" if has_bfloat16 else "float16"

    def denoiser(self, call: Call) -> Denoiser:
        if call.polish_below:
            raise InputError("Polish steps need our U-Net. Drop `polish_steps`.")
        dtype = getattr(torch, self.precision(call.precision or "float32"))
        # A run's prompts are all encoded here, before its first step loads the denoiser.
        prompt = self._prompt(call.prompt, dtype) if self.takes_prompts else {}

        def network(x: Tensor, times: Tensor, labels: Tensor | None) -> Tensor:
            texts = {name: value.expand(len(x), *value.shape[1:]) for name, value in prompt.items()}
            return self._denoiser(dtype)(
                x.to(dtype), timestep=times, **texts, **self._labels(call, len(x))
            ).sample

        return network_denoiser(network, self._parts.spec.prediction, schedule=self.schedule)

    def _denoiser(self, dtype: torch.dtype) -> nn.Module:
        if dtype not in self._loaded:
            self._loaded.clear()
            self._loaded[dtype] = self._parts.denoiser(dtype, self.device)
        return self._loaded[dtype]

    def _encode(self, text: str, dtype: torch.dtype) -> dict[str, Tensor]:
        """Encode a prompt while the denoiser waits on the host. A card may not hold the encoders too."""
        with moved(nn.ModuleList(self._loaded.values()), HOST, self.device):
            return self._parts.encode_prompt(text, dtype, self.device)

    def _labels(self, call: Call, rows: int) -> dict[str, Any]:
        if self.classes:
            return {
                "class_labels": torch.tensor(call.labels or [len(self.classes)] * rows, device=self.device)
            }
        return {}

    def screened(self, images: Tensor) -> Tensor:
        check = self._safety_check(self.device)
        flagged = torch.tensor(check(images) if check else [False] * len(images))
        if flagged.any():
            log.warning(
                f"The pipeline's safety checker blacked out {int(flagged.sum())} of {len(images)} images."
            )
        return images.masked_fill(flagged[:, None, None, None], -1)

    def bound(
        self, x0: Tensor, indices: range, labels: Sequence[int] | None, request: BoundRequest
    ) -> NoReturn:
        raise NotImplementedError("`likelihood` refuses a model of latents.")
