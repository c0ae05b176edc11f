"""Write a sampler, and check it where the right answer is known."""

from itertools import pairwise

from driftguide import GaussianMixture, Guidance, Noise, Schedule, Step, class_guide, guided, make_grid


def euler(denoiser, x, levels, noise):
    for now, then in pairwise(levels):
        x0 = denoiser(x, now).guided_x0(now)
        x = then.alpha * x0 + then.sigma * (x - now.alpha * x0) / now.sigma
        yield Step(x, then, x0)


# With exact parts and the scale 1, a correct sampler converges to the class's own Gaussian.
mixture = GaussianMixture(means=[[-1.0, 0.0], [1.0, 0.0]], stds=0.2)
denoiser = guided(mixture.denoiser, Guidance(class_guide(mixture.classifier, 1), scale=1))
noise = Noise(seed=0, indices=range(1000), shape=[2])
*_, last = euler(denoiser, noise.start(), make_grid(Schedule.linear(), 200), noise)
print(f"Mean {last.x[:, 0].mean():.2f} (truly 1), deviation {last.x[:, 0].std():.2f} (truly 0.2).")
