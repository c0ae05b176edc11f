"""A Gaussian model of series. The U-Net only corrects its prediction, and so can learn from few series.

The Gaussian's components are products of a mix of channels and a shape in time. Each factor is estimated
from far more values than a whole covariance would be.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.schedule import broadcast
from driftguide.diffusion.spectrum import cosines
from driftguide.support.records import Record

# The covariance over time grows with the square of the length, so longer series are cut into pieces.
_LONGEST_PIECE = 512
_FLOOR = 1e-7


class SeriesConfig(Record):
    length: PositiveInt
    timesteps: PositiveInt
    """The length of the schedule. The network must predict v."""


class SeriesGaussian(nn.Module):
    alpha_bars: Tensor
    mean: Tensor
    mixes: Tensor
    """The eigenvectors of the covariance between channels."""
    shapes: Tensor
    """The eigenvectors of the covariance over time."""
    variances: Tensor

    def __init__(self, channels: int, config: SeriesConfig) -> None:
        super().__init__()
        pieces = -(-config.length // _LONGEST_PIECE)
        self.length = config.length
        self.piece = -(-config.length // pieces)
        self.register_buffer("alpha_bars", torch.zeros(config.timesteps))
        self.register_buffer("mean", torch.zeros(channels, 1, config.length))
        self.register_buffer("mixes", torch.zeros(channels, channels))
        self.register_buffer("shapes", torch.zeros(self.piece, self.piece))
        self.register_buffer("variances", torch.zeros(channels, 1, self.piece))

    def fit(self, series: Tensor, alpha_bars: Tensor) -> None:
        self.alpha_bars.copy_(alpha_bars)
        self.mean.copy_(series.mean(0))
        pieces = self._pieces(series - self.mean).double()
        by_channel = pieces.transpose(0, 1).flatten(1)
        self.mixes.copy_(torch.linalg.eigh(by_channel @ by_channel.T).eigenvectors)
        rows = pieces.flatten(0, 2)
        # Few series give a covariance of low rank, so it is shrunk towards one that is diagonal in the DCT.
        waves = cosines(self.piece).double()
        of_waves = waves.T @ ((rows @ waves.T).square().mean(0)[:, None] * waves)
        shrinkage = self.piece / (self.piece + len(rows))
        in_time, shapes = torch.linalg.eigh((rows.T @ rows / len(rows)).lerp(of_waves, shrinkage))
        self.shapes.copy_(shapes)
        measured = self._components(series - self.mean).square().mean((0, 2), keepdim=True)[0]
        expected = measured.mean(2, keepdim=True) * (in_time / in_time.mean().clamp(min=_FLOOR)).float()
        self.variances.copy_(measured.lerp(expected, shrinkage).clamp(min=_FLOOR))

    def whitened(self, x: Tensor, timesteps: Tensor) -> Tensor:
        """x_t, with unit variance in every component."""
        alpha_bar = broadcast(self.alpha_bars[timesteps], x)
        with torch.autocast(x.device.type, enabled=False):
            components = self._components(x - alpha_bar.sqrt() * self.mean)
            return self._series(components * self._whitening(alpha_bar))

    def v(self, whitened: Tensor, output: Tensor, timesteps: Tensor) -> Tensor:
        """The Gaussian's prediction of v, plus the network's `output` scaled to that prediction's error."""
        alpha_bar = broadcast(self.alpha_bars[timesteps], whitened)
        sigma = (1 - alpha_bar).sqrt()
        with torch.autocast(whitened.device.type, enabled=False):
            linear = alpha_bar.sqrt() * sigma * (1 - self.variances) * self._components(whitened)
            learned = self.variances.sqrt() * self._components(output.float())
            return self._series((linear + learned) * self._whitening(alpha_bar)) - sigma * self.mean

    def _whitening(self, alpha_bar: Tensor) -> Tensor:
        """One over the deviation of each component of x_t."""
        return (alpha_bar * self.variances + (1 - alpha_bar)).rsqrt()

    def _pieces(self, series: Tensor) -> Tensor:
        padded = nn.functional.pad(series, (0, -self.length % self.piece, 0, 0), mode="replicate")
        return padded.reshape(*series.shape[:2], -1, self.piece)

    def _components(self, series: Tensor) -> Tensor:
        return torch.einsum("ca,ncpl->napl", self.mixes, self._pieces(series) @ self.shapes)

    def _series(self, components: Tensor) -> Tensor:
        pieces = torch.einsum("ca,napl->ncpl", self.mixes, components @ self.shapes.T)
        return pieces.flatten(2)[:, :, None, : self.length]
