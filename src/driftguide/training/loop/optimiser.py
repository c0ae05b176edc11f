"""Muon for hidden weights with AdamW for the rest, and the running average of the weights."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from driftguide.acceleration.timing import Trial
from driftguide.recipes.recipe import Recipe
from driftguide.support.tensors import Tensors, under


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Push every singular value towards 1 with five Newton–Schulz steps (Jordan et al. 2024).

    The steps act on the small Gram matrix, so a wide matrix is multiplied only a few times. In 16 bits that
    matrix would drift from the true one and diverge, so it is formed again halfway.
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT, dtype).mT
    matrices = (matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)).to(dtype)
    for steps in (5,) if dtype == torch.float32 else (2, 3):
        gram = matrices @ matrices.mT
        product = factor = _newton_schulz_factor(gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = _newton_schulz_factor(gram)
            product = factor @ product
        matrices = product @ matrices
    return matrices


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    factor = (gram @ gram).mul_(2.0315).add_(gram, alpha=-4.775)
    factor.diagonal(dim1=-2, dim2=-1).add_(3.4445)
    return factor


def _muon_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.bfloat16 else torch.float32


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum, scaled so that AdamW's learning rates apply (Liu et al. 2025).

    torch's own takes no convolutions, and always computes in bfloat16, which many CPUs only emulate.
    """

    # Small matrices of one shape are multiplied together, up to this many weights.
    WEIGHTS_AT_ONCE = 2**20
    dtype = torch.float32

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, momentum: float = 0.9) -> None:
        self.momentum = momentum
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in self._by_shape(group["params"]):
                updates = weights[0].new_empty(len(weights), *weights[0].shape)
                for weight, update in zip(weights, updates, strict=True):
                    if not (state := self.state[weight]):
                        state["momentum"] = torch.zeros_like(weight)
                    state["momentum"].lerp_(weight.grad, 1 - self.momentum)
                    torch.lerp(weight.grad, state["momentum"], self.momentum, out=update)
                directions = orthogonalise(updates.flatten(2), self.dtype).to(updates.dtype)
                rate = group["lr"] * 0.2 * max(directions.shape[1:]) ** 0.5
                for weight, direction in zip(weights, directions, strict=True):
                    if group["weight_decay"]:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(direction.reshape(weight.shape), alpha=rate)

    def _by_shape(self, weights: Iterable[Any]) -> Iterator[list[Any]]:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        for shape, alike in by_shape.items():
            size = max(1, self.WEIGHTS_AT_ONCE // shape.numel())
            yield from (alike[start : start + size] for start in range(0, len(alike), size))


class Optimiser:
    """The recipe's optimisers and learning rate, whose state is saved as named tensors."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self._names: dict[Tensor, str] = {
            weight: name for name, weight in network.named_parameters() if weight.requires_grad
        }
        weights = defaultdict(list)
        for weight, name in self._names.items():
            weights[_role(name, weight, recipe)].append(weight)
        groups = [
            {"params": weights["matrix"], "weight_decay": recipe.weight_decay},
            {"params": weights["vector"], "weight_decay": 0.0},
        ]
        muon_momentum, adamw_momentum = recipe.MOMENTA
        betas = (adamw_momentum, 0.99 if weights["muon"] else 0.999)
        fused = all(weight.is_cpu or weight.is_cuda for weight in self._names)
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=betas, fused=fused)]
        self._matrices = weights["muon"]
        if self._matrices:
            self.parts.append(Muon(self._matrices, recipe.weight_decay, muon_momentum))

    def compute_in(self, dtype: torch.dtype) -> None:
        for part in self.parts:
            if isinstance(part, Muon):
                part.dtype = _muon_dtype(dtype)

    def trial(self, dtype: torch.dtype) -> Trial:
        """A stand-in for the part of a step whose time depends on `dtype`. It changes nothing."""
        if not self._matrices:
            return []
        largest = max(self._matrices, key=torch.numel).detach().flatten(1)
        count = sum(map(torch.numel, self._matrices)) / largest.numel()
        return [(partial(orthogonalise, largest, _muon_dtype(dtype)), count)]

    def set_rate(self, step: int) -> float:
        """Warm up, then fall as 1/√step. No budget enters, so a run can be extended and stay the same run."""
        recipe = self.recipe
        rate = recipe.learning_rate * min(1, step / recipe.warm_up_steps)
        rate /= math.sqrt(max(1, step / (recipe.decay_after or math.inf)))
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate if isinstance(part, Muon) else rate * recipe.adamw_rate_factor
        return rate

    def state(self) -> Tensors:
        return {
            f"{self._names[weight]}.{key}": value
            for part in self.parts
            for weight, values in part.state.items()
            for key, value in values.items()
        }

    def restore(self, tensors: Tensors) -> None:
        for part in self.parts:
            weights = [weight for group in part.param_groups for weight in group["params"]]
            state = {number: under(self._names[weight], tensors) for number, weight in enumerate(weights)}
            part.load_state_dict(part.state_dict() | {"state": state})


def _role(name: str, weight: Tensor, recipe: Recipe) -> Literal["muon", "matrix", "vector"]:
    """Muon updates inner convolutions and matrices. AdamW updates the rest, and decays no vector."""
    *_, layer, _ = ["", *name.split(".")]
    is_inner_convolution = weight.ndim == 4 and layer not in ("stem", "out", "kernel")
    is_inner_matrix = weight.ndim == 2 and (".attention." in name or layer in ("widen", "narrow"))
    # Under Muon a discriminator outruns the network that it is to teach.
    takes_muon = recipe.optimiser == "muon" and not name.startswith("discriminators.")
    if takes_muon and (is_inner_convolution or is_inner_matrix):
        return "muon"
    return "matrix" if weight.ndim > 1 else "vector"


class EMA:
    """A running average of the weights whose window is a fixed share of the run so far (Karras et al. 2024).

    A fixed decay such as 0.9999 would still be mostly the random initial weights after a short run.
    """

    POWER = 7

    def __init__(self, network: nn.Module, max_decay: float = 1.0) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.max_decay = max_decay

    @torch.no_grad()
    def update(self, network: nn.Module, step: int) -> None:
        decay = min(self.max_decay, (1 - 1 / step) ** (self.POWER + 1))
        for average, weight in zip(self.network.parameters(), network.parameters(), strict=True):
            if weight.requires_grad:
                average.lerp_(weight, 1 - decay)
