"""A network in training: one optimisation step, and the whole state as named tensors."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from driftguide.acceleration.timing import Trial, fastest_first
from driftguide.diffusion.noise import Stream, generator
from driftguide.recipes.recipe import Recipe
from driftguide.support.devices import images_at_once
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.tensors import Tensors, prefixed, under
from driftguide.support.world import World
from driftguide.training.loop.best import Measured
from driftguide.training.loop.optimiser import EMA, Optimiser
from driftguide.training.loop.precision import TrainingPrecision, as_state, precisions_for, stored_precision
from driftguide.training.loop.task import Task

_MAX_GRADIENT_NORM = 1.0
_LOSS_WINDOW = 50
_TIMED_ACTIVATIONS = 2**19


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    """A running mean over the latest steps."""


class Learner:
    """A network with its optimiser and its averaged weights."""

    def __init__(
        self,
        network: nn.Module,
        task: Task[Any],
        recipe: Recipe,
        device: torch.device,
        world: World,
        micro_batch: int | None = None,
        precision: TrainingPrecision = "auto",
    ) -> None:
        self.network = network.to(device).requires_grad_().train()
        self.task = task
        self.recipe = recipe
        self.device = device
        self.world = world
        self.micro_batch = micro_batch or images_at_once(task.activations, device, training=True)
        for name in recipe.frozen:
            self.network.get_submodule(name).requires_grad_(False)
        self.optimiser = Optimiser(self.network, recipe)
        self.ema = EMA(self.network, recipe.most_ema_decay)
        self._open_precisions = precisions_for(precision, device)
        self._use(self._open_precisions[0])
        self.progress = Progress()
        self.snapshot: Tensors = {}
        self._best: Measured | None = None
        self._probed: Tensors = {}

    def _use(self, precision: str) -> None:
        self.precision = precision
        self.dtype: torch.dtype = getattr(torch, precision)
        self.optimiser.compute_in(self.dtype)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    def _settle_precision(self) -> None:
        """Before a new run's first step, take the precision that is fastest for the leading process."""
        own = self._open_precisions
        shapes = [(weight.shape, weight.requires_grad) for weight in self.network.parameters()]
        subject = (
            shapes,
            self.task.activations,
            self.micro_batch,
            self.recipe.batch_size,
            self.recipe.optimiser,
        )
        fastest = self.world.on_leader(lambda: fastest_first(subject, own, self._trial, self.device)[0])
        self._use(fastest if fastest in own else own[0])
        self._open_precisions = []

    def _trial(self, precision: str) -> Trial:
        """A step in that precision, from a few of its examples. It changes no weight."""
        dtype = getattr(torch, precision)
        network = self._fastest(dtype)
        size = self.recipe.batch_size
        count = min(size, self.micro_batch, max(1, _TIMED_ACTIVATIONS // self.task.activations))
        batch = self.task.batch(range(count))

        def backward() -> None:
            with _autocast(self.device, dtype):
                loss = self.task.losses(network, batch).sum()
            loss.backward()

        return [(backward, size / count), *self.optimiser.trial(dtype)]

    def _fastest(self, dtype: torch.dtype) -> nn.Module:
        return self.task.fastest(self.network) if dtype == torch.bfloat16 else self.network

    @cached_property
    def running(self) -> nn.Module:
        """The module that a step calls. It is made late, so that it sees a restored checkpoint."""
        network = self._fastest(self.dtype)
        return DistributedDataParallel(network) if self.world.size > 1 else network

    def autocast(self) -> AbstractContextManager[object]:
        return _autocast(self.device, self.dtype)

    def held_out_losses(self) -> Tensors:
        """What each of the task's probes gives for the averaged weights. It is measured once a step."""
        if not self._probed:
            with torch.no_grad(), self.autocast():
                self._probed = {name: probe(self.ema.network) for name, probe in self.task.probes.items()}
        return self._probed

    def keep_if_best(self) -> None:
        latest = self._latest()
        if latest and (self._best is None or latest.losses.mean() < self._best.losses.mean()):
            self._best = replace(latest, network=copy.deepcopy(latest.network))

    def kept(self) -> tuple[nn.Module, int]:
        """The weights to save as the model, and their step: the average, unless earlier ones were better."""
        if self._best and (latest := self._latest()) and self._best.clearly_beats(latest):
            return self._best.network, self._best.step
        return self.ema.network, self.progress.step

    def _latest(self) -> Measured | None:
        if not (self.task.keeps_best and self.task.probes):
            return None
        return Measured(self.ema.network, self.progress.step, self.held_out_losses()["held_out_loss"])

    def step(self) -> dict[str, float]:
        """Learn from the next batch. A step that is not finite raises, and changes no weight."""
        progress = self.progress
        step = progress.step + 1
        (loss,) = self.world.sum([self.backward()])
        for part in self.optimiser.parts:
            self.scaler.unscale_(part)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        # In float16 an overflowing gradient is how the scaler finds its scale, so that step is only skipped.
        overflow_expected = self.scaler.is_enabled() and self.scaler.get_scale() > 1
        if not (torch.tensor(loss).isfinite() and (norm.isfinite() or overflow_expected)):
            raise DivergedError(f"The loss or its gradient stopped being finite at step {step:,}.")
        rate = self.optimiser.set_rate(step)
        if norm.isfinite():
            for part in self.optimiser.parts:
                part.step()
        self.scaler.update()
        self.ema.update(self.network, step)
        self._probed = {}
        if step == self.recipe.snapshot_step:
            self.snapshot = _cloned(self.ema.network.state_dict())
        progress.step = step
        progress.loss += (loss - progress.loss) / min(step, _LOSS_WINDOW)
        return {"loss": loss, "learning_rate": rate, "gradient_norm": float(norm.nan_to_num(0, 0))}

    def backward(self) -> float:
        """Leave the whole batch's mean gradient in `.grad`, and return this process's part of the loss."""
        step = self.progress.step
        size = self.recipe.batch_size
        self.task.prepare(step)
        if self._open_precisions:
            self._settle_precision()
        running = self.running
        self.network.zero_grad()
        own = self.world.share(range(step * size, (step + 1) * size))
        total = torch.zeros((), device=self.device)
        for start in range(0, len(own), self.micro_batch):
            positions = own[start : start + self.micro_batch]
            seed_torch(self.recipe.seed, positions.start + 1, self.device)
            postpone = isinstance(running, DistributedDataParallel) and positions.stop != own.stop
            with running.no_sync() if postpone else nullcontext():  # type: ignore[operator]
                with self.autocast():
                    loss = self.task.losses(running, self.task.batch(positions)).sum() / size
                # DistributedDataParallel averages over the processes, and the parts must add up.
                self.scaler.scale(loss * self.world.size).backward()
            total += loss.detach()
        return float(total)

    def state(self) -> Tensors:
        numbers = asdict(self.progress) | {f"scaler.{k}": v for k, v in self.scaler.state_dict().items()}
        return {
            **prefixed("network", self.network.state_dict()),
            **prefixed("average", self.ema.network.state_dict()),
            **prefixed("snapshot", self.snapshot),
            **prefixed("best", self._best.state() if self._best else {}),
            **prefixed("optimiser", self.optimiser.state()),
            **as_state(self.precision),
            **prefixed("task", self.task.state()),
            **prefixed("progress", {name: _as_tensor(value) for name, value in numbers.items()}),
        }

    def restore(self, tensors: Tensors) -> None:
        self._use(stored_precision(tensors, self._open_precisions or [self.precision]))
        self._open_precisions = []
        try:
            self.network.load_state_dict(under("network", tensors))
            self.ema.network.load_state_dict(under("average", tensors))
            self.optimiser.restore(_cloned(under("optimiser", tensors)))
            self.snapshot = _cloned(under("snapshot", tensors))
            if best := under("best", tensors):
                self._best = Measured.restored(best, self.ema.network)
            self.task.restore(under("task", tensors))
            numbers = _as_numbers(under("progress", tensors))
            self.progress = Progress(numbers["step"], numbers["seconds"], numbers["loss"])
        except (KeyError, RuntimeError) as error:
            raise InputError("The checkpoint does not belong to this run. Restore the run's own.") from error
        if scaler := _as_numbers(under("progress.scaler", tensors)):
            self.scaler.load_state_dict(scaler)


def seed_torch(seed: int, index: int, device: torch.device) -> None:
    """Seed what only torch's own generator can drive: initial weights and dropout."""
    # Seeding every kind of device takes as long as a small network's layer.
    set_seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    set_seed(int(generator(seed, index, Stream.TORCH).integers(2**32)))


@contextmanager
def seeded_training(seed: int, device: torch.device) -> Iterator[None]:
    """Turn gradients on and seed torch, and afterwards restore the caller's mode and random state."""
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        seed_torch(seed, 0, device)
        yield


def _autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return torch.autocast(device.type, dtype) if dtype != torch.float32 else nullcontext()


def _cloned(tensors: Tensors) -> Tensors:
    return {name: value.clone() for name, value in tensors.items()}


def _as_tensor(number: float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.long if isinstance(number, int) else torch.float64)


def _as_numbers(tensors: Tensors) -> dict[str, Any]:
    return {name: value.item() for name, value in tensors.items()}
