"""Write the calibration of `cifar10` into the package, so that no first sample waits for it."""

import driftguide as dg
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.choice import Tuner
from driftguide.support.tensors import write_tensors

if __name__ == "__main__":
    model = dg.load("cifar10", device="cpu")
    parts = model.network, model.image.shape, model.schedule, model.spec.prediction
    write_tensors(Tuner(*parts).bundled_calibration, Calibration.measure(*parts).tensors())
