"""A Gaussian mixture, for which the ideal denoiser, the classifier and p(x | y) have closed forms."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Prediction
from driftguide.diffusion.schedule import CLEAN, Level, broadcast
from driftguide.support.errors import InputError


class GaussianMixture:
    """Σ_k w_k N(means[k], stds[k]²·I), where component k belongs to class `labels[k]`.

    `means` has the shape (components, *data shape). By default the weights are equal and each component is
    its own class. Use it to test a sampler or a guide: the right answer is `conditional(label)`.
    """

    def __init__(
        self,
        means: Tensor | Sequence[Sequence[float]],
        stds: Tensor | Sequence[float] | float,
        weights: Tensor | Sequence[float] | None = None,
        labels: Tensor | Sequence[int] | None = None,
    ) -> None:
        self.means = torch.as_tensor(means, dtype=torch.float64)
        count = len(self.means)
        self.stds = torch.as_tensor(stds, dtype=torch.float64)
        if self.stds.ndim == 0:
            self.stds = self.stds.expand(count)
        shares = torch.as_tensor([1.0] * count if weights is None else weights, dtype=torch.float64)
        self.weights = shares / shares.sum()
        self.labels = torch.arange(count) if labels is None else torch.as_tensor(labels)
        if not self.stds.shape == shares.shape == self.labels.shape == (count,):
            raise InputError(f"A mixture of {count} means needs one std, weight and label for each.")
        if not ((self.stds > 0).all() and (shares > 0).all() and (self.labels >= 0).all()):
            raise InputError("A mixture's stds and weights must be positive, and its labels at least 0.")

    def denoiser(self, x: Tensor, level: Level) -> Prediction:
        """The ideal denoiser, E[x_0 | x_t]."""
        offsets, variances = self._offsets_and_variances(x, level)
        gains = (level.alpha.reshape(-1, 1) * self.stds.square()).to(x) / variances
        estimates = self.means.reshape(len(self.means), -1).to(x) + gains[..., None] * offsets
        shares = self.responsibilities(x, level)
        return Prediction((shares[..., None] * estimates).sum(1).reshape(x.shape))

    def classifier(self, x: Tensor, level: Level) -> Tensor:
        """The ideal noise-aware classifier: log p(y | x_t) for every class."""
        joint = self._log_joint(x, level).log_softmax(1)
        members = self.labels == torch.arange(int(self.labels.max()) + 1)[:, None]
        return joint[:, None].masked_fill(~members.to(x.device), -math.inf).logsumexp(2)

    def conditional(self, label: int) -> "GaussianMixture":
        """The true p(x | y): the mixture of that class's components."""
        kept = self.labels == label
        if not kept.any():
            raise InputError(f"The mixture has no class {label}; it has {self.labels.unique().tolist()}.")
        return GaussianMixture(self.means[kept], self.stds[kept], self.weights[kept], self.labels[kept])

    def log_density(self, x: Tensor, level: Level = CLEAN) -> Tensor:
        """log p(x_t)."""
        return self._log_joint(x, level).logsumexp(1)

    def responsibilities(self, x: Tensor, level: Level = CLEAN) -> Tensor:
        """p(component | x_t), with the shape (batch, components)."""
        return self._log_joint(x, level).softmax(1)

    def sample(self, n: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """`n` exact draws, and their classes."""
        rng = torch.Generator().manual_seed(seed)
        components = torch.multinomial(self.weights, n, replacement=True, generator=rng)
        means = self.means[components]
        noise = torch.randn(means.shape, dtype=means.dtype, generator=rng)
        return means + broadcast(self.stds[components], means) * noise, self.labels[components]

    def _offsets_and_variances(self, x: Tensor, level: Level) -> tuple[Tensor, Tensor]:
        alpha_bar = level.alpha_bar.reshape(-1, 1)
        centres = alpha_bar.sqrt()[..., None] * self.means.reshape(len(self.means), -1)
        variances = alpha_bar * self.stds.square() + 1 - alpha_bar
        return x.reshape(len(x), 1, -1) - centres.to(x), variances.to(x)

    def _log_joint(self, x: Tensor, level: Level) -> Tensor:
        offsets, variances = self._offsets_and_variances(x, level)
        normaliser = offsets.shape[2] * torch.log(2 * math.pi * variances)
        return self.weights.log().to(x) - (offsets.square().sum(2) / variances + normaliser) / 2
