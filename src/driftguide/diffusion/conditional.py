"""A Gaussian given some of its values, and the white coordinates of the rest."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class ConditionalGaussian:
    """N(μ, Λ⁻¹) for a batch of N×D vectors, all of which are given at the same places K.

    The rest, U, has the mean μ_U − Λ_UU⁻¹·Λ_UK·(x_K − μ_K) and the precision Λ_UU = WᵀW. W is lower
    triangular, so each value of W·(x − mean) is that place's innovation: what the given values and the
    earlier ones do not predict, in its own deviations.
    """

    mean: Tensor
    """The given values, and the conditional mean of the others."""
    whitening: Tensor
    is_open: Tensor
    """Whether each place is not given."""

    @classmethod
    def given(cls, values: Tensor, mean: Tensor, precision: Tensor) -> Self:
        """The Gaussian of `mean` and `precision`, given those `values` that are not NaN."""
        is_open = values[0].isnan()
        of_open = torch.where(is_open & is_open[:, None], precision, torch.diag(~is_open))
        # Cholesky's factor in reverse order is the one whose rows look back in time.
        whitening = torch.linalg.cholesky(of_open.flip(0, 1)).flip(0, 1).mT
        pulls = ((values - mean).nan_to_num() @ precision) * is_open
        centred = cls(torch.zeros_like(mean), whitening, is_open)
        shift = centred.coloured(centred.white_gradient(pulls))
        return cls(torch.where(is_open, mean - shift, values), whitening, is_open)

    def whitened(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.is_open) @ self.whitening.mT

    def coloured(self, white: Tensor) -> Tensor:
        """The values of white coordinates. Standard normal ones give a draw from the Gaussian."""
        offsets = torch.linalg.solve_triangular(
            self.whitening.mT, white * self.is_open, upper=True, left=False
        )
        return self.mean + offsets

    def white_gradient(self, gradient: Tensor) -> Tensor:
        """A gradient in the values, as one in the white coordinates."""
        return torch.linalg.solve_triangular(self.whitening, gradient * self.is_open, upper=False, left=False)
