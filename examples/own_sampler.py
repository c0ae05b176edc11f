"""A new sampler, with an option of its own. It is checked where the right answer is known."""

from itertools import pairwise

import driftguide
from driftguide import GaussianMixture, Guidance, Noise, Schedule, Step, class_guide, guided, make_grid


@driftguide.register_sampler
class Heun(driftguide.Sampler):
    """An Euler step, then the same step again with the mean of the slopes at its two ends."""

    name = "heun"
    correction: float = 0.5

    def __call__(self, denoiser, x, levels, noise):
        for now, then in pairwise(levels):
            x0 = denoiser(x, now).guided_x0(now)
            epsilon = (x - now.alpha * x0) / now.sigma
            landed = then.alpha * x0 + then.sigma * epsilon
            if then.sigma > 0:
                x0_there = denoiser(landed, then).guided_x0(then)
                epsilon = epsilon.lerp((landed - then.alpha * x0_there) / then.sigma, self.correction)
            x = then.alpha * (x - now.sigma * epsilon) / now.alpha + then.sigma * epsilon
            yield Step(x, then, x0)


# With exact parts and the scale 1, a correct sampler converges to the class's own Gaussian.
mixture = GaussianMixture(means=[[-1.0, 0.0], [1.0, 0.0]], stds=0.2)
denoiser = guided(mixture.denoiser, Guidance(class_guide(mixture.classifier, 1), scale=1))
noise = Noise(seed=0, indices=range(1000), shape=[2])
*_, last = Heun()(denoiser, noise.start(), make_grid(Schedule.linear(), 100), noise)
print(f"Mean {last.x[:, 0].mean():.2f} (truly 1), deviation {last.x[:, 0].std():.2f} (truly 0.2).")

samples = driftguide.load("fashion").sample("sneaker", n=4, sampler="heun", steps=8)
print("Saved in", samples.save("own-sampler"))
