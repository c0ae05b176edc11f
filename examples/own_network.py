"""Train any network in your own loop. Then sample it, and bound its likelihood."""

import torch
from torch import nn

import driftguide
from driftguide.diffusion.process import diffuse


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(65, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 64)
        )

    def forward(self, x, timesteps):
        return self.layers(torch.cat([x.flatten(1), timesteps[:, None] / 100], 1)).reshape(x.shape)


torch.manual_seed(0)
# Eight images of 8×8, each with one white row.
images = (2 * torch.eye(8) - 1)[:, None, :, None].expand(8, 1, 8, 8)
network, schedule = Denoiser(), driftguide.Schedule.cosine(100)
optimiser = torch.optim.Adam(network.parameters(), 3e-3)
for _ in range(500):
    x0, level = images.repeat(8, 1, 1, 1), schedule.level(torch.randint(100, (64,)))
    optimiser.zero_grad()
    (network(diffuse(x0, level, torch.randn_like(x0)), level.index) - x0).square().mean().backward()
    optimiser.step()

model = driftguide.wrap(network, schedule, prediction="x0", shape=(1, 8, 8))
samples = model.sample(n=16)
bound = driftguide.likelihood(model, driftguide.ImageSet.from_tensor(images, [None] * 8))
print(f"{bound['bits_per_dim']:.2f} bits/dim. Saved in", samples.save("own-network"))
