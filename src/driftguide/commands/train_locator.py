"""`train_locator`: from sound images, and any defective ones, to a folder that `locate` takes."""

from typing import Unpack

from driftguide import options
from driftguide.checkpoints.sources import holds_denoiser, read_denoiser
from driftguide.commands.inputs import Data, as_images
from driftguide.results import TrainedLocator
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.files import locked, user_path
from driftguide.support.world import process_count
from driftguide.training.locator.run import LocatorRequest, fit_locator

# Images keep their own sizes, so this one only lets a set of several be read.
_ANY_SIZE = 64


@takes_options
def train_locator(
    data: Data, out: options.ModelFolder, **asked: Unpack[options.TrainLocator]
) -> TrainedLocator:
    """Train a locator of defects from the labels of whole images. `out` may hold a model of crops."""
    if process_count() > 1:
        raise InputError("A locator is trained by one process. Run without torchrun.")
    device = choose_device(asked.get("device"))
    request = LocatorRequest(**only(options.LocatorChoices, asked))
    with locked(user_path(out)) as folder:
        # A repair gives the locator images on the scale of the denoiser beside it.
        like = read_denoiser(folder).spec.image if holds_denoiser(folder) else None
        images = as_images(data, asked, size=_ANY_SIZE, like=like)
        return fit_locator(images.as_format(like) if like else images, request, folder, device)
