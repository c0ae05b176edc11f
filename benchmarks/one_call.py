"""One call of `cifar10`'s network, in each precision and on each of diffusers' engines."""

import statistics
import time

import torch
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.engines import ENGINES, Engine
from driftguide.acceleration.choice import candidates

_TIMESTEP = torch.tensor(300)


def ours(precision: str) -> Engine:
    network = dg.load("cifar10", device="cpu").backbone.tuned(precision)
    return lambda x, timestep: network(x, timestep.expand(len(x)))


@torch.no_grad()
def milliseconds(engines: dict[str, Engine], batch: int, rounds: int) -> dict[str, float]:
    """For one image. Each timed call follows an untimed one, by which the last engine's threads are idle."""
    x = torch.randn(batch, 3, 32, 32)
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            engine(x, _TIMESTEP)
            began = time.perf_counter()
            engine(x, _TIMESTEP)
            times[name].append(time.perf_counter() - began)
    return {name: round(1000 * statistics.median(spent) / batch, 1) for name, spent in times.items()}


def main(batches: str = "1,2,4,16", peers: str = ",".join(ENGINES), rounds: int = 5) -> None:
    """torch.compile takes a minute or so for each batch size."""
    model = dg.load("cifar10", device="cpu")
    precisions = [*candidates(model.device), "float32"]
    engines = {name: ours(name) for name in precisions}
    engines |= {name: ENGINES[name]() for name in peers.split(",") if name}
    for batch in map(int, batches.split(",")):
        chosen = model.backbone.precision("auto", batch)
        spent = milliseconds(engines, batch, rounds)
        ratio = round(spent[chosen] / min(spent[name] for name in precisions), 2)
        report(f"ms an image at batch {batch}", spent | {"auto": chosen, "auto over the fastest": ratio})


if __name__ == "__main__":
    typer.run(main)
