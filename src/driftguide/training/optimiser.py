"""Muon for hidden weights with AdamW for the rest, and the running average of the weights."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from driftguide.support.tensors import Tensors, under
from driftguide.training.recipes import Recipe


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 with five Newton–Schulz steps (Jordan et al. 2024).

    The steps act on the small Gram matrix, so a wide matrix is multiplied only twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram = matrix @ matrix.T
    product = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(5):
        factor = 3.4445 * identity + torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        product = factor @ product
        gram = factor @ gram @ factor
    return product @ matrix


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum, scaled so that AdamW's learning rates apply (Liu et al. 2025).

    torch's own takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
    """

    MOMENTUM = 0.9

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - self.MOMENTUM)
                direction = orthogonalise(weight.grad.lerp(state["momentum"], self.MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    direction.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(direction.shape) ** 0.5
                )


class Optimiser:
    """The recipe's optimisers and learning rate, with a state that is only named tensors."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self._names: dict[Tensor, str] = {weight: name for name, weight in network.named_parameters()}
        hidden = {
            w: None for w, name in self._names.items() if recipe.optimiser == "muon" and _is_hidden(name, w)
        }
        rest = [weight for weight in self._names if weight not in hidden]
        groups = [
            {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        betas = (0.9, 0.99 if hidden else 0.999)
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=betas, foreach=True)]
        if hidden:
            self.parts.append(Muon(list(hidden), recipe.weight_decay))

    def set_rate(self, step: int) -> float:
        """Warm up, then fall as 1/√step. No budget enters, so a run can be extended and stay the same run."""
        recipe = self.recipe
        rate = recipe.learning_rate * min(1, step / recipe.warm_up_steps)
        rate /= math.sqrt(max(1, step / (recipe.decay_after or math.inf)))
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate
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


def _is_hidden(name: str, weight: Tensor) -> bool:
    inner_convolution = weight.ndim == 4 and not name.startswith(("stem.", "out."))
    return inner_convolution or (weight.ndim == 2 and ".attention." in name)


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
            average.lerp_(weight, 1 - decay)
