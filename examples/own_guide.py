"""Steer with your own scores: a class, a symmetric shape, and a dark fabric."""

import driftguide


def symmetric(x, level):
    """An ordinary guide sees the noisy image, and gives one score for each."""
    return -(x - x.flip(3)).square().mean((1, 2, 3))


def dark(x0):
    """A clean guide sees the image that the denoiser predicts."""
    return -x0.mean((1, 2, 3))


model = driftguide.load("fashion")
plain = model.sample("t-shirt", n=4)
steered = model.sample("t-shirt", n=4, guide=[(symmetric, 1.0), (driftguide.CleanGuide(dark), 3.0)])
print(f"Brightness {plain.images.mean():.2f} becomes {steered.images.mean():.2f}.")
print("Saved in", steered.save("own-guide"))
