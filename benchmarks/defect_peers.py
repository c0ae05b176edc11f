"""What inspectors would use instead of `locate`. Each peer gives an image's score and its map."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from driftguide.checkpoints.dinov2 import read_dinov2
from driftguide.locating.locator import in_precision
from driftguide.networks.locator import LocatorConfig, LocatorNetwork
from driftguide.training.locator.run import FEATURES

Peer = Callable[[Path], tuple[float, np.ndarray]]
BANK_IMAGES = 200
PATCHCORE_IMAGES = 100
PATCHCORE_BANK = 4096
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def read(path: Path, mode: str = "RGB") -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(path).convert(mode)))).permute(2, 0, 1) / 255


def spread(paths: Sequence[Path], most: int) -> list[Path]:
    return [paths[at] for at in np.random.default_rng(0).permutation(len(paths))[:most]]


def at_size_of(path: Path, grid: Tensor) -> np.ndarray:
    return F.interpolate(grid[None, None].float(), Image.open(path).size[::-1], mode="bilinear")[0, 0].numpy()


def peak(grid: Tensor) -> Tensor:
    """The mean of the highest hundredth of the patches."""
    return grid.flatten().topk(max(1, grid.numel() // 100)).values.float().mean()


def dinov2(zoom: float) -> Callable[[Path], Tensor]:
    """The features of layers 3, 6, 9 and 12, at the size at which the locator sees the images."""
    features = read_dinov2(FEATURES)
    network = LocatorNetwork(LocatorConfig(channels=3, features=features.config, zoom=zoom, folds=1, bank=1))
    network.features = features
    network = in_precision(network.requires_grad_(False), torch.device("cpu"), "auto")
    return lambda path: network.grid(network.resized(read(path)))


def memory_bank(grid: Callable[[Path], Tensor], sound: Sequence[Path]) -> Peer:
    """The cosine distance to the nearest sound patch, as in AnomalyDINO (Damm et al. 2025)."""

    def keys(path: Path) -> Tensor:
        return F.normalize(grid(path)[:, :, 2:].flatten(2), dim=2)

    bank = torch.cat([keys(path).flatten(0, 1) for path in spread(sound, BANK_IMAGES)])

    def find(path: Path) -> tuple[float, np.ndarray]:
        own = keys(path)
        distances = 1 - torch.stack([(own @ part.T).amax(2) for part in bank.split(4096)]).amax(0).float()
        return float(peak(distances)), at_size_of(path, distances)

    return find


def head(grid: Callable[[Path], Tensor], sound: Sequence[Path], defective: Sequence[Path]) -> Peer:
    """64 units on the layers 3, 6 and 9, trained on each image's highest patches."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    sets = [[grid(path)[:, :, :3].flatten(2) for path in paths] for paths in (sound, defective)]
    network = nn.Sequential(nn.Linear(sets[0][0].shape[2], 64), nn.GELU(), nn.Linear(64, 1))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0.1)
    for _ in range(400):
        drawn = [grids[at] for grids in sets for at in rng.integers(len(grids), size=4)]
        logits = torch.stack([peak(network(one.float())) for one in drawn])
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(logits, (torch.arange(8) >= 4).float()).backward()
        optimiser.step()

    def find(path: Path) -> tuple[float, np.ndarray]:
        logits = network(grid(path)[:, :, :3].flatten(2).float())[..., 0].detach()
        return float(peak(logits)), at_size_of(path, logits)

    return find


def high_pass(path: Path) -> tuple[float, np.ndarray]:
    """The logarithm of what a blur removes. It has no say in the image's score."""
    image = read(path, "L")[0].numpy()
    return 0.0, np.log(np.abs(gaussian_filter(image, 1) - gaussian_filter(image, 8)) + 0.01)


def summed(findings: Sequence[Sequence[tuple[float, np.ndarray]]]) -> list[tuple[float, np.ndarray]]:
    """The sum of several peers' findings, each standardised over all the images."""
    scores = np.zeros(len(findings[0]))
    maps = [0] * len(scores)
    for of_peer in findings:
        own = np.array([score for score, _ in of_peer])
        scores += own / (own.std() or 1)
        deviation = np.concatenate([values[::4, ::4].ravel() for _, values in of_peer]).std()
        maps = [total + values / deviation for total, (_, values) in zip(maps, of_peer, strict=True)]
    return list(zip(scores, maps, strict=True))


def patchcore(sound: Sequence[Path], saved: Path) -> Peer:
    """anomalib's PatchCore with its default network and size. Its bank is kept in the file `saved`."""
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    model = PatchcoreModel(layers=("layer2", "layer3"), backbone="wide_resnet50_2")
    model.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def run(path: Path):
        image = F.interpolate(read(path)[None], (256, 256), mode="bilinear", antialias=True)
        return model((image - IMAGENET[0]) / IMAGENET[1])

    if not saved.exists():
        torch.manual_seed(0)
        patches = sum(len(run(path)) for path in spread(sound, PATCHCORE_IMAGES))
        model.subsample_embedding(PATCHCORE_BANK / patches)
        saved.parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.memory_bank, saved)
    model.memory_bank = torch.load(saved)
    model.eval()

    def find(path: Path) -> tuple[float, np.ndarray]:
        found = run(path)
        return float(found.pred_score), at_size_of(path, found.anomaly_map[0, 0])

    return find
