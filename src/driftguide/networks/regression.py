"""Ridge regression from a recording's past to its next steps, and the Gaussian of what that misses."""

import torch
from torch import Tensor

_PENALTIES = torch.logspace(-4, 2, 13, dtype=torch.float64)
"""As multiples of the inputs' mean sum of squares."""
_SHARE_TO_FIT = 0.75
_TRUST_IN_THE_LAST_STEP = 10
_SHRINKAGES = (0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
_LEAST_VARIANCE = 1e-4


def ridge(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The weights from N×P inputs to N×Q outputs, whose rows are in the order of time.

    The penalty is the one with which the earlier rows best predict the later, as neighbouring rows are too
    alike for random folds. All outputs share it, or a forecast would jump where it changed.
    """
    cut = int(_SHARE_TO_FIT * len(inputs))
    grams, products = [], []
    for rows in (slice(cut), slice(cut, None)):
        grams.append((inputs[rows].T @ inputs[rows]).double())
        products.append((inputs[rows].T @ outputs[rows]).double())
    penalties = _PENALTIES * (grams[0] + grams[1]).diagonal().mean().clamp(min=1e-6)
    variances, axes = torch.linalg.eigh(grams[0])
    trials = axes @ ((axes.T @ products[0]) / (variances + penalties[:, None])[..., None])
    errors = (trials * (grams[1] @ trials - 2 * products[1])).sum(1) + outputs[cut:].double().square().sum(0)
    # In logarithms, the small errors of the first steps count as much as the large ones of the last.
    best = errors.clamp(min=1e-9).log().sum(1).argmin()
    penalty = penalties[best] * torch.eye(len(axes))
    return torch.linalg.solve(grams[0] + grams[1] + penalty, products[0] + products[1]).float()


def lag_weights(past: Tensor, following: Tensor) -> Tensor:
    """The C×(P + C)×L weights for `predicted`, from N×P×C steps to the N×L×C that follow them.

    All channels first share one set of weights, and each then learns what that misses.
    """
    scales = past.square().mean((0, 1)).sqrt().clamp(min=_LEAST_VARIANCE**0.5)
    # The last steps are shrunk less, or a window would not join the one before it.
    lags = torch.arange(past.shape[1], 0, -1)
    trust = torch.cat([1 + _TRUST_IN_THE_LAST_STEP / lags, torch.ones(past.shape[2])])[:, None]
    own_trust = trust[: len(lags)]
    shared = own_trust * ridge(
        (own_trust * past / scales).mT.flatten(0, 1), (following / scales).mT.flatten(0, 1)
    )
    weights = []
    for own, outputs in zip(past.unbind(2), following.unbind(2), strict=True):
        correction = trust * ridge(torch.cat([own, past[:, -1]], 1) * trust.T, outputs - own @ shared)
        correction[: len(shared)] += shared
        weights.append(correction)
    return torch.stack(weights)


def predicted(past: Tensor, weights: Tensor) -> Tensor:
    """Each channel's next steps, from its own past and from the last step of all channels."""
    own, others = weights.split([past.shape[1], past.shape[2]], 1)
    return torch.einsum("npc,cpl->nlc", past, own) + torch.einsum("na,cal->nlc", past[:, -1], others)


def precision_of(errors: Tensor) -> Tensor:
    """The inverse covariance of N×L×C errors in the order of time, as a matrix over L·C places.

    Each channel is whitened in time on its own. The covariance that remains is shrunk towards one in which
    channels are related only within a step, as far as serves the later rows best.
    """
    count, length, channels = errors.shape
    errors = errors.double()
    in_time = torch.einsum("nlc,nmc->clm", errors, errors) / count
    floors = _LEAST_VARIANCE + in_time.diagonal(dim1=1, dim2=2) * length / (length + 10 * count)
    whitenings = torch.linalg.cholesky(in_time + floors.diag_embed()).inverse()
    innovations = torch.einsum("clm,nmc->nlc", whitenings, errors).float()

    cut = max(1, int(_SHARE_TO_FIT * count))
    trials = _shrunk_covariances(innovations[:cut])
    later = innovations[cut:].flatten(1)
    best = min(_SHRINKAGES, key=lambda shrinkage: _deviance(torch.lerp(*trials, shrinkage), later))
    covariance = torch.lerp(*_shrunk_covariances(innovations), best).double()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance)).view(
        length, channels, length, channels
    )
    inverse = torch.einsum("alj,lamb->jamb", whitenings, inverse)
    return torch.einsum("jamb,bmk->jakb", inverse, whitenings).reshape(length * channels, -1).float()


def _shrunk_covariances(innovations: Tensor) -> tuple[Tensor, Tensor]:
    """The whole covariance, and the one within steps. A flat channel also gets a unit variance."""

    def correlation(rows: Tensor) -> Tensor:
        products = rows.T @ rows / len(rows)
        scales = products.diagonal().clamp(min=1).rsqrt() * 0.995
        return (products * scales * scales[:, None]).fill_diagonal_(1)

    within_steps = correlation(innovations.flatten(0, 1))
    return correlation(innovations.flatten(1)), torch.block_diag(*[within_steps] * innovations.shape[1])


def _deviance(covariance: Tensor, rows: Tensor) -> float:
    factor = torch.linalg.cholesky(covariance)
    distances = torch.linalg.solve_triangular(factor, rows.T, upper=False).square().sum()
    return float(distances + 2 * len(rows) * factor.diagonal().log().sum())
