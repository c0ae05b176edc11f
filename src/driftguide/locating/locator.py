"""A trained locator, ready to say which images are defective, and where."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.acceleration import processor
from driftguide.acceleration.attention import attention_by_heads
from driftguide.acceleration.choice import allows_bfloat16, autocast_like
from driftguide.data.pixels import luma
from driftguide.locating.calibration import Calibration
from driftguide.networks.locator import LocatorNetwork
from driftguide.options import ClassNames
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError
from driftguide.support.names import find_name

FALSE_ALARMS = 0.05
# A map rises from 0.27 to 0.73 over twice this many logits.
_MAP_LOGITS = 4
# A flagged image's mask reaches at least this far below its map's peak, in logits.
_LEAST_DEPTH = 2


class Finding(NamedTuple):
    score: float
    flagged: bool
    map: Tensor
    """H×W values from 0 to 1. A defect's pixels are above a half."""
    mask: Tensor
    """The H×W pixels of the defects. It is empty just where the image is not flagged."""

    @property
    def core(self) -> Tensor:
        """The clearest part of the mask: what is at least a third as far above its level as the peak."""
        logits = self.map.logit(1e-6)
        return self.mask & (logits >= logits.max() / 3) if logits.max() > 0 else self.mask


def in_precision(network: LocatorNetwork, device: torch.device, precision: str) -> LocatorNetwork:
    """A copy of the network on the device, with its large parts in bfloat16 if that is allowed and fast."""
    if precision == "int8":
        raise InputError("A locator cannot run in int8. Choose another `precision`.")
    with torch.inference_mode(False):
        network = copy.deepcopy(network).to(device)
        network.outliner.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if allows_bfloat16(precision, device):
            network.features.bfloat16()
            network.bank = network.bank.bfloat16()
            if device.type == "cpu" and processor.has_slow_products():
                for block in network.features.blocks:
                    block.kernel = attention_by_heads  # type: ignore[assignment]
    return network


def as_seen(network: LocatorNetwork, planes: Tensor) -> Tensor:
    """An image in [−1, 1], with the channels, the size and the range that the network takes."""
    channels = network.config.channels
    planes = luma(planes) if len(planes) > channels else planes.expand(channels, -1, -1)
    return network.resized((planes.to(network.mean.device) / 2 + 0.5).clamp(0, 1))


@dataclass(frozen=True)
class Locator:
    network: LocatorNetwork
    calibration: Calibration
    sound: str
    """The class that has no defects."""

    @property
    def digest(self) -> str:
        return network_digest(self.network)

    def is_asked_by(self, classes: ClassNames, known: Sequence[str] = ()) -> bool:
        """Whether `classes` names the class without defects alone, perhaps by its place among the `known`."""
        asked = [classes] if isinstance(classes, str | int) else list(classes or ())
        if len(asked) != 1:
            return False
        name = str(asked[0])
        if find_name(name, known) is None and name.isdecimal() and int(name) < len(known):
            name = known[int(name)]
        return find_name(name, [self.sound]) is not None


class Inspector:
    """A locator at work, which flags that share of sound images: by default 5%, or the least it can."""

    def __init__(
        self,
        locator: Locator,
        device: torch.device,
        precision: str = "auto",
        false_alarms: float | None = None,
    ) -> None:
        self._calibration = calibration = locator.calibration
        self.false_alarms = false_alarms or max(FALSE_ALARMS, calibration.lowest_false_alarms)
        self.threshold = calibration.threshold(self.false_alarms)
        self._network = in_precision(locator.network, device, precision)
        self._device = device
        self._precision = precision

    def soundness(self, finding: Finding) -> float:
        """A finding's score as a number from 0 to 1, which is below a half where the image is flagged."""
        return float(torch.tensor(self.threshold - finding.score).sigmoid())

    @torch.no_grad()
    def find(self, planes: Tensor) -> Finding:
        """The finding for a C×H×W image in [−1, 1]."""
        network = self._network
        calibration = self._calibration
        image = as_seen(network, planes)
        evidence = network.evidence(network.grid(image))
        score = calibration.score(evidence)
        with autocast_like(self._precision, self._device):
            outline = network.outliner(image[None])[0]
        logits = calibration.pixel_logits(evidence, outline) - calibration.mask_level
        logits = F.interpolate(logits[None, None], planes.shape[1:], mode="bilinear")[0, 0].cpu()
        flagged = score > self.threshold
        mask = (logits > min(0, float(logits.max()) - _LEAST_DEPTH)) & flagged
        return Finding(score, flagged, (logits / _MAP_LOGITS).sigmoid(), mask)
