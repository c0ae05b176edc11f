"""Running a network of one size on images of any other, in tiles that fade into each other."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, NoReturn, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from driftguide.backbones.backbone import Backbone, BoundRequest, Call
from driftguide.backbones.codec import IdentityCodec
from driftguide.backbones.latents import Latents
from driftguide.data.crops import mirrored
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.support.ticks import tick

_OVERLAP = 0.25
# A local network's tiles are as large as the processor's cache allows, and share only a narrow border.
_LOCAL_SIDE = 384
_LOCAL_OVERLAP = 24
_LOCAL_MULTIPLE = 8


class _Axis(NamedTuple):
    length: int
    places: Tensor
    """The pixel positions of each tile. An image that is smaller than a tile is mirrored to fill it."""
    weights: Tensor
    """The blending weight of each position. Those of one pixel add up to 1."""

    @classmethod
    def fixed(cls, length: int, side: int, device: torch.device) -> Self:
        return cls._of(length, side, max(1, _OVERLAP * side), device)

    @classmethod
    def fitted(cls, length: int, device: torch.device) -> Self:
        """The fewest tiles of a local network that cover the length, each no larger than it has to be."""
        count = max(1, math.ceil((length - _LOCAL_OVERLAP) / (_LOCAL_SIDE - _LOCAL_OVERLAP)))
        side = math.ceil((length + (count - 1) * _LOCAL_OVERLAP) / count)
        return cls._of(length, side + -side % _LOCAL_MULTIPLE, _LOCAL_OVERLAP, device)

    @classmethod
    def _of(cls, length: int, side: int, overlap: float, device: torch.device) -> Self:
        last = max(0, length - side)
        count = 1 + math.ceil(last / max(1, math.floor(side - overlap)))
        places = torch.linspace(0, last, count).round().long()[:, None] + torch.arange(side)
        # A network knows least at a tile's edge.
        inwards = torch.arange(side) + 0.5
        fade = (torch.minimum(inwards, side - inwards) / overlap).clamp(max=1).square()
        weights = fade * (places < length)
        places = mirrored(places, length)
        totals = torch.zeros(length).index_add(0, places.flatten(), weights.flatten())
        return cls(length, places.to(device), (weights / totals[places]).to(device))


class Tiles:
    """The overlapping tiles that cover images of `size`. They have the backbone's size, if it has one.

    With the H×W mask `within`, a tile that holds none of it is not run, and its outputs are 0.
    """

    def __init__(self, backbone: Backbone, size: Sequence[int], within: Tensor | None = None) -> None:
        device = backbone.device
        self._down, self._across = (
            _Axis.fitted(length, device) if backbone.is_local else _Axis.fixed(length, side, device)
            for length, side in zip(size, backbone.shape[1:], strict=True)
        )
        pixels = self._down.places.shape[1] * self._across.places.shape[1]
        self.activations = backbone.activations * pixels // math.prod(backbone.shape[1:])
        """The size of one tile's first feature map."""
        self._at_once = images_at_once(self.activations, device, training=False)
        self.count = len(self._down.places) * len(self._across.places)
        self._wanted = None if within is None else self._cut(within[None, None]).flatten(1).any(1).cpu()

    def _cut(self, x: Tensor) -> Tensor:
        tiles = x[:, :, self._down.places[:, None, :, None], self._across.places[None, :, None, :]]
        return tiles.movedim(1, 3).flatten(0, 2)

    def run(self, network: Callable[[Tensor, list[int]], Tensor], x: Tensor) -> Tensor:
        """The outputs for each image's tiles. `network` also gets the image that each tile is of."""
        tiles = self._cut(x)
        numbers = torch.arange(len(tiles))
        if self._wanted is not None:
            numbers = numbers[self._wanted.repeat(len(x))]
            tiles = tiles[numbers]
        parts = tiles.split(self._at_once)
        owners_of_parts = (numbers // self.count).split(self._at_once)

        def run_part(part: Tensor, owners: list[int]) -> Tensor:
            output = network(part, owners)
            tick(len(owners_of_parts))
            return output

        # Running a part again for its gradient keeps only one part's maps in memory.
        run = (
            partial(checkpoint, run_part, use_reentrant=False)
            if x.requires_grad and len(parts) > 1
            else run_part
        )
        outputs = [run(part, owners.tolist()) for part, owners in zip(parts, owners_of_parts, strict=True)]
        del tiles, parts
        joined = torch.cat(outputs)
        if self._wanted is not None:
            every = joined.new_zeros(len(x) * self.count, *joined.shape[1:])
            joined = every.index_copy(0, numbers.to(every.device), joined)
        return joined.unflatten(0, (len(x), self.count))

    def blended(self, outputs: Tensor) -> Tensor:
        """The images that blend the outputs of `run`."""
        down = self._down
        across = self._across
        grid = outputs.unflatten(1, (len(down.places), -1)).permute(0, 3, 1, 4, 2, 5)
        bands = _summed((grid * across.weights).flatten(4), across, 4)
        return _summed((bands * down.weights[..., None]).flatten(2, 3), down, 2)


def _summed(values: Tensor, axis: _Axis, dimension: int) -> Tensor:
    shape = list(values.shape)
    shape[dimension] = axis.length
    return values.new_zeros(shape).index_add_(dimension, axis.places.flatten(), values)


class TiledBackbone(Backbone):
    """A backbone at another size. Tiles are blended at every step, so no seam grows (Bar-Tal et al. 2023)."""

    def __init__(self, base: Backbone, height: int, width: int, *, within: Tensor | None = None) -> None:
        """With the H×W mask `within`, predictions hold only inside it."""
        self.base = base
        self.name = base.name
        self.device = base.device
        self.classes = base.classes
        self.needs_labels = base.needs_labels
        self.crops = base.crops
        self.takes_prompts = base.takes_prompts
        if isinstance(base.codec, Latents):
            self.codec = latents = base.codec.at_size(height, width)
            self.shape = latents.shape
        else:
            self.codec = IdentityCodec(base.codec.image.at_size(height, width))
            self.shape = self.codec.image.shape
        self._tiles = Tiles(base, self.shape[1:], within)
        self.activations = self._tiles.activations * self._tiles.count

    @property
    def schedule(self) -> Schedule:
        return self.base.schedule

    def screened(self, images: Tensor) -> Tensor:
        return self.base.screened(images)

    def precision(self, asked: str, rows: int | None = None) -> str:
        return self.base.precision(asked)

    def denoiser(self, call: Call) -> Denoiser:
        if call.shifts:
            raise InputError(
                f"`like` and `directions` need images of the model's own size, {self.base.codec.image}. "
                "Drop that."
            )
        unlabelled = self.base.denoiser(call._replace(labels=None))

        def denoise(x: Tensor, level: Level) -> Prediction:
            def predict(tiles: Tensor, owners: list[int]) -> Tensor:
                labels = call.labels and [call.labels[owner] for owner in owners]
                denoiser = self.base.denoiser(call._replace(labels=labels)) if labels else unlabelled
                found = denoiser(tiles, level)
                return found.x0 if found.variance is None else torch.cat([found.x0, found.variance], 1)

            x0, *variance = self._tiles.blended(self._tiles.run(predict, x)).split(x.shape[1], 1)
            return Prediction(x0, *variance)

        return denoise

    def bound(
        self, x0: Tensor, indices: range, labels: Sequence[int] | None, request: BoundRequest
    ) -> NoReturn:
        raise InputError("Blended tiles have no likelihood. Measure images of the model's own size.")


def at_size(backbone: Backbone, size: Sequence[int]) -> Backbone:
    own = backbone.codec.image.shape[1:]
    return backbone if tuple(size) == own else TiledBackbone(backbone, *size)
