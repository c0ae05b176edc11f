"""The one U-Net: it holds diffusers' and OpenAI's weights as well as those that driftguide trains."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from driftguide.diffusion.schedule import MAX_TIMESTEPS
from driftguide.networks.filters import INPUTS_A_CHANNEL, NoiseFilters
from driftguide.networks.layers import (
    Attention,
    Downsample,
    GroupNorm,
    ResidualBlock,
    Upsample,
    convolution,
    padded_to_multiple,
    sinusoids,
    zeroed,
)
from driftguide.networks.series import SeriesConfig, SeriesGaussian
from driftguide.support.errors import InputError
from driftguide.support.records import Record

Tap = Callable[[str, Tensor], Tensor]
"""A hook that takes a stage's name, such as "middle" or "up.2", and its output, and returns a new output."""

_TIME_A_LOG_SNR = 6


def _untouched(stage: str, output: Tensor) -> Tensor:
    return output


class UNetConfig(Record):
    channels: PositiveInt
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=10)]
    """The channels at each level, from the full resolution down."""
    blocks: Annotated[int, Field(ge=1, le=16)]
    embedding: PositiveInt
    groups: PositiveInt = 32
    norm_eps: PositiveFloat = 1e-5
    scale_shift: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    down_attention: tuple[int, ...] = ()
    """The levels, counted from 0 at the full resolution, that have attention on the way down."""
    up_attention: tuple[int, ...] = ()
    middle_attention: bool = True
    middle_attention_groups: PositiveInt | None = 32
    """The norm groups of the middle attention. With None it has no norm."""
    head_width: PositiveInt | None = None
    """The channels of an attention head. With None there are `heads` heads at every level, or one."""
    heads: PositiveInt | None = None
    up_heads: PositiveInt | None = None
    resample: Literal["convolution", "residual"] = "convolution"
    time_width: PositiveInt | None = None
    """The number of sinusoids that encode the timestep. With None it is the first width."""
    time_scale: PositiveFloat = 1.0
    cosines_first: bool = True
    frequency_shift: float = 0.0
    downsample_padding: Literal[0, 1] = 1
    patch: Annotated[int, Field(ge=1, le=256)] = 1
    """Squares of this side are folded into channels first, which divides the work by patch²."""
    input_skip: bool = False
    """Add x_t and its mean colour to the prediction, each with a learned weight for the timestep.

    Norms hide the mean colour from a small network. Without this, each sample keeps a cast from its noise.
    """
    filter_levels: Annotated[int, Field(ge=0, le=MAX_TIMESTEPS)] = 0
    """The length of the schedule, if the network has `NoiseFilters`. It must then predict v."""
    series: SeriesConfig | None = None
    """Set for a network of series, which are one row high. Patches are then runs of steps."""
    learned_variance: bool = False
    class_count: Annotated[int, Field(ge=0)] = 0
    null_label: bool = True
    """Whether a class-conditional network has one more label, which stands for "no class"."""

    @model_validator(mode="after")
    def _widths_divide(self) -> Self:
        if any(width % self.groups for width in self.widths):
            raise ValueError(f"{self.groups} norm groups do not divide the widths {self.widths}")
        if self.series and self.resample != "residual":
            raise ValueError("a network of signals resamples in residual blocks")
        if self.widths[-1] % (self.middle_attention_groups or 1):
            raise ValueError(f"{self.middle_attention_groups} attention groups do not divide the last width")
        if any(width % (self.head_width or self.head_count(width, up=up)) for width, up in self.attended()):
            raise ValueError(f"the attention heads do not divide the widths {self.widths}")
        return self

    def attended(self) -> set[tuple[int, bool]]:
        """The widths that have attention, each with whether it is on the way up."""
        down = set(self.down_attention)
        if self.middle_attention:
            down.add(len(self.widths) - 1)
        sides = ((False, down), (True, self.up_attention))
        return {(width, up) for up, levels in sides for at, width in enumerate(self.widths) if at in levels}

    def head_count(self, width: int, *, up: bool = False) -> int:
        return width // self.head_width if self.head_width else (up and self.up_heads) or self.heads or 1

    @property
    def folded(self) -> int:
        """How many pixels, or steps of a series, a patch holds."""
        return self.patch if self.series else self.patch**2

    @property
    def multiple(self) -> int:
        """Sides are padded to a multiple of this."""
        return self.patch * 2 ** (len(self.widths) - 1)

    @property
    def label_rows(self) -> int:
        """The size of the label embedding, which is 0 without classes."""
        return self.class_count and self.class_count + self.null_label

    @property
    def coarse_stages(self) -> list[str]:
        """Four stages around the middle, in their order, where the maps show an image's class best."""
        if len(self.widths) == 1:
            return ["middle", "up.0"]
        last_down = (len(self.widths) - 1) * self.blocks - 1
        second_up = self.blocks + 1 + self.blocks // 2
        return [f"down.{last_down}", "middle", f"up.{self.blocks}", f"up.{second_up}"]

    @property
    def fine_stages(self) -> set[str]:
        """The stages at the full resolution."""
        first_up = (len(self.widths) - 1) * (self.blocks + 1)
        ups = {f"up.{first_up + number}" for number in range(self.blocks + 1)}
        downs = {f"down.{number}" for number in range(self.blocks)}
        return ups | downs | ({"middle"} if len(self.widths) == 1 else set())

    def activations(self, height: int, width: int) -> int:
        """The size of one image's first feature map, to which memory is roughly proportional."""
        return self.widths[0] * height * width // self.folded


def _block(config: UNetConfig, inputs: int, outputs: int, resample: nn.Module | None = None) -> ResidualBlock:
    return ResidualBlock(
        inputs,
        outputs,
        config.embedding,
        groups=config.groups,
        eps=config.norm_eps,
        scale_shift=config.scale_shift,
        dropout=config.dropout,
        resample=resample,
        flat=bool(config.series),
    )


def _resampler(config: UNetConfig, width: int, *, up: bool) -> nn.Module:
    if config.resample == "convolution":
        return Upsample(width) if up else Downsample(width, config.downsample_padding)
    factor = (1, 2) if config.series else (2, 2)
    return _block(config, width, width, nn.Upsample(scale_factor=factor) if up else nn.AvgPool2d(factor))


def _attention(config: UNetConfig, width: int, groups: int | None, *, up: bool = False) -> Attention:
    norm = GroupNorm(groups, width, config.norm_eps) if groups else nn.Identity()
    return Attention(width, config.head_count(width, up=up), norm)


class UNetStage(nn.Module):
    """A residual block, then attention if `attention` is given."""

    def __init__(self, config: UNetConfig, inputs: int, outputs: int, attention: nn.Module | None) -> None:
        super().__init__()
        self.block = _block(config, inputs, outputs)
        self.attention = attention or nn.Identity()

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return self.attention(self.block(x, embedding))


class Encoder(nn.Module):
    """The first half of a U-Net: the embedding, the way down and the middle."""

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config = config
        widths = config.widths
        self.time1 = nn.Linear(config.time_width or widths[0], config.embedding)
        self.time2 = nn.Linear(config.embedding, config.embedding)
        self.label = nn.Embedding(config.label_rows, config.embedding) if config.class_count else None
        # Beside each channel come its two bands, or for a series its whitened copy.
        inputs = config.channels * (INPUTS_A_CHANNEL if config.filter_levels else 2 if config.series else 1)
        self.stem = convolution(inputs * config.folded, widths[0], flat=bool(config.series))
        self.places = None  # The position embedding of a series.
        if config.series:
            steps = config.series.length + -config.series.length % config.multiple
            self.places = nn.Parameter(torch.zeros(widths[0], 1, steps // config.patch))

        self.down = nn.ModuleList()
        self.downsample = nn.ModuleList()
        self.skip_widths = [widths[0]]
        for level, width in enumerate(widths):
            attends = level in config.down_attention
            for _ in range(config.blocks):
                attention = _attention(config, width, config.groups) if attends else None
                self.down.append(UNetStage(config, self.skip_widths[-1], width, attention))
                self.skip_widths.append(width)
            if level < len(widths) - 1:
                self.downsample.append(_resampler(config, width, up=False))
                self.skip_widths.append(width)

        groups = config.middle_attention_groups
        attention = _attention(config, width, groups) if config.middle_attention else None
        self.middle = nn.ModuleList(UNetStage(config, width, width, part) for part in (attention, None))

    def embed(self, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
        config = self.config
        encoding = sinusoids(
            self.times(timesteps),
            self.time1.in_features,
            cosines_first=config.cosines_first,
            shift=config.frequency_shift,
        )
        embedding = self.time2(F.silu(self.time1(encoding.to(self.time1.weight.dtype))))
        if self.label is not None:
            if labels is None and not config.null_label:
                raise InputError("This model was trained with a label on every image, and cannot do without.")
            labels = torch.full_like(timesteps, config.class_count) if labels is None else labels
            table = self.label.weight
            if not config.null_label:
                # Inversion needs some label for an image of unknown class, and takes the mean of them all.
                table = torch.cat([table, table.mean(0, keepdim=True)])
            embedding = embedding + F.embedding(labels, table)
        return F.silu(embedding)

    def times(self, timesteps: Tensor) -> Tensor:
        return timesteps * self.config.time_scale

    def fold(self, x: Tensor) -> Tensor:
        """Pad the input, and move the values of each patch into channels."""
        multiple = self.config.multiple
        if self.config.series:
            runs = padded_to_multiple(x, 1, multiple).unflatten(3, (-1, self.config.patch))
            return runs.movedim(4, 2).flatten(1, 2)
        return F.pixel_unshuffle(padded_to_multiple(x, multiple, multiple), self.config.patch)

    def first_map(self, x: Tensor) -> Tensor:
        h = self.stem(self.fold(x))
        return (h if self.places is None else h + self.places).contiguous(memory_format=torch.channels_last)

    def unfold(self, x: Tensor) -> Tensor:
        if self.config.series:
            return x.unflatten(1, (-1, self.config.patch)).movedim(2, 4).flatten(3)
        return F.pixel_shuffle(x, self.config.patch)

    def descend(self, x: Tensor, embedding: Tensor, tap: Tap = _untouched) -> tuple[Tensor, list[Tensor]]:
        """Run the way down and the middle. Return the middle's output and the skip connections."""
        skips = [self.first_map(x)]
        downsamplers = iter(self.downsample)
        for number, stage in enumerate(self.down):
            if number and number % self.config.blocks == 0:
                skips.append(next(downsamplers)(skips[-1], embedding))
            skips.append(tap(f"down.{number}", stage(skips[-1], embedding)))
        h = skips[-1]
        for stage in self.middle:
            h = stage(h, embedding)
        return tap("middle", h), skips


@dataclass
class DeepFeatures:
    """A cache of the input to a U-Net's last two stages, as in DeepCache (Ma et al. 2024).

    With `reuse`, a call runs only the outermost stages. They see the present noise, and the cached content.
    """

    reuse: bool = False
    features: Tensor | None = None


class UNet(Encoder):
    """(x_t, timesteps, labels) -> the prediction, for images of any height and width."""

    def __init__(self, config: UNetConfig) -> None:
        super().__init__(config)
        current = config.widths[-1]
        skips = list(self.skip_widths)
        self.up = nn.ModuleList()
        self.upsample = nn.ModuleList()
        for level, width in reversed(list(enumerate(config.widths))):
            attends = level in config.up_attention
            for _ in range(config.blocks + 1):
                attention = _attention(config, width, config.groups, up=True) if attends else None
                self.up.append(UNetStage(config, current + skips.pop(), width, attention))
                current = width
            if level:
                self.upsample.append(_resampler(config, width, up=True))

        outputs = config.channels * config.folded * (2 if config.learned_variance else 1)
        self.out_norm = GroupNorm(config.groups, current, config.norm_eps)
        self.out = zeroed(convolution(current, outputs, flat=bool(config.series)))
        self.skip_weights = zeroed(nn.Linear(config.embedding, 2)) if config.input_skip else None
        self.gaussian = SeriesGaussian(config.channels, config.series) if config.series else None
        self.filters = None
        if config.filter_levels:
            self.filters = NoiseFilters(config.channels, current, config.patch, config.filter_levels)

    def times(self, timesteps: Tensor) -> Tensor:
        """The times to embed: the log-SNR where it is known, as it tells the first timesteps apart better."""
        if self.gaussian:
            return -_TIME_A_LOG_SNR * self.gaussian.alpha_bars[timesteps].logit()
        if self.filters:
            return -_TIME_A_LOG_SNR * self.filters.log_snrs[timesteps]
        return super().times(timesteps)

    def inputs(self, x: Tensor, timesteps: Tensor) -> Tensor:
        """x_t with the extra channels that the stem takes, if it takes any."""
        if self.gaussian:
            return torch.cat([x, self.gaussian.whitened(x, timesteps)], 1)
        return self.filters.with_bands(x, timesteps) if self.filters else x

    def forward(
        self,
        x: Tensor,
        timesteps: Tensor,
        labels: Tensor | None = None,
        cache: DeepFeatures | None = None,
        tap: Tap = _untouched,
    ) -> Tensor:
        embedding = self.embed(timesteps, labels)
        inputs = self.inputs(x, timesteps)
        if cache and cache.reuse and cache.features is not None:
            first = self.first_map(inputs)
            skips = [first, self.down[0](first, embedding)]
            *_, last = self._ascend(cache.features, skips, embedding, len(self.up) - 2, tap)
        else:
            deep, _, last = deque(self.features(inputs, embedding, tap), maxlen=3)
            if cache:
                cache.features = deep
        last = F.silu(self.out_norm(last))
        out = self.unfold(self.out(last))
        out = out[..., : x.shape[2], : x.shape[3]].contiguous()
        predicted, variance = out.split([x.shape[1], out.shape[1] - x.shape[1]], 1)
        if self.skip_weights:
            of_pixels, of_mean = self.skip_weights(embedding)[..., None, None].chunk(2, dim=1)
            predicted = predicted + (of_pixels * x + of_mean * x.mean((2, 3), keepdim=True))
        if self.gaussian:
            predicted = self.gaussian.v(inputs[:, x.shape[1] :], predicted, timesteps)
        if self.filters:
            folded = self.fold(inputs).contiguous(memory_format=torch.channels_last)
            predicted = predicted + self.filters(x, folded, last, timesteps)
            predicted = self.filters.within_range(predicted, x, timesteps)
        return torch.cat([predicted, variance], 1) if self.config.learned_variance else predicted

    def features(self, x: Tensor, embedding: Tensor, tap: Tap = _untouched) -> Iterator[Tensor]:
        """The middle's output, then that of each stage on the way up. Stop early to skip the rest."""
        h, skips = self.descend(x, embedding, tap)
        yield h
        yield from self._ascend(h, skips, embedding, 0, tap)

    def _ascend(
        self, h: Tensor, skips: list[Tensor], embedding: Tensor, first: int, tap: Tap
    ) -> Iterator[Tensor]:
        for number in range(first, len(self.up)):
            level, within = divmod(number, self.config.blocks + 1)
            if level and not within:
                h = self.upsample[level - 1](h, embedding)
            h = tap(f"up.{number}", self.up[number](torch.cat([h, skips.pop()], dim=1), embedding))
            yield h
