"""Samplers as users choose them: by name, with their own options and defaults."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeVar

from torch import Tensor

from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import Level
from driftguide.sampling.particles import smc
from driftguide.sampling.samplers import Form, Step, StepNoise, ddim, ddpm, dpmpp
from driftguide.support.errors import check_choice
from driftguide.support.records import Record

DEFAULT_SAMPLER = "dpmpp-sde"


class Sampler(Record):
    """A sampler, which walks x down `levels` and yields every step. Its fields are its own options."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {"steps": 20, "scale": 60.0, "cap": 0.4}
    """The settings that suit it on a model that recommends none."""
    like: ClassVar[str | None] = "ddim"
    """The sampler whose recommendations it takes, in a model that has none for this one."""
    takes_shortcuts: ClassVar[bool] = True
    """Whether it works with sketch and polish steps."""
    needs_guide: ClassVar[bool] = False

    def __call__(
        self, denoiser: Denoiser, x: Tensor, levels: Sequence[Level], noise: StepNoise
    ) -> Iterator[Step]:
        raise NotImplementedError

    @property
    def rows_per_image(self) -> int:
        """How many rows of x it needs for one image. The first of them is the result."""
        return 1


SAMPLERS: dict[str, type[Sampler]] = {}
S = TypeVar("S", bound=type[Sampler])


def register_sampler(kind: S) -> S:
    """Let `sampler=` take the name of this class. Use it as a decorator."""
    SAMPLERS[kind.name] = kind
    return kind


def as_sampler(asked: str | Callable[..., Iterator[Step]]) -> Sampler:
    """The `Sampler` for a registered name, or for a function with a sampler's arguments."""
    if isinstance(asked, Sampler):
        return asked
    if not callable(asked):
        check_choice("sampler", str(asked).lower(), list(SAMPLERS))
        return SAMPLERS[asked.lower()]()

    if asked is smc:  # Its particles are rows of x, which a bare function cannot ask for.
        return SMC()
    function = asked

    class Function(Sampler):
        name = f"{getattr(function, '__name__', 'function')}()"

        def __call__(self, *arguments: Any) -> Iterator[Step]:
            return function(*arguments)

    return Function()


@register_sampler
class DPMSolverSDE(Sampler):
    name = DEFAULT_SAMPLER
    defaults = {"steps": 10, "scale": 60.0, "cap": 0.3}
    like = None
    eta: float = 1.0

    def __call__(self, *arguments: Any) -> Iterator[Step]:
        return dpmpp(*arguments, stochastic=self.eta)


@register_sampler
class DPMSolver(Sampler):
    name = "dpmpp"
    defaults = {"steps": 12, "scale": 60.0, "cap": 0.4}
    like = None

    def __call__(self, *arguments: Any) -> Iterator[Step]:
        return dpmpp(*arguments)


@register_sampler
class DDIM(Sampler):
    name = "ddim"
    eta: float = 0.0

    def __call__(self, *arguments: Any) -> Iterator[Step]:
        return ddim(*arguments, eta=self.eta)


@register_sampler
class DDPM(Sampler):
    name = "ddpm"
    defaults = {"steps": 50, "scale": 20.0}
    like = None
    takes_shortcuts = False
    form: Form = "mean-shift"
    variance: Variance | None = None

    def __call__(self, *arguments: Any) -> Iterator[Step]:
        return ddpm(*arguments, form=self.form, variance=self.variance)


@register_sampler
class SMC(Sampler):
    name = "smc"
    defaults = {"steps": 50, "scale": 3.0}
    like = None
    takes_shortcuts = False
    needs_guide = True
    form: Literal["mean-shift"] = "mean-shift"
    variance: Variance | None = None
    particles: int = 8

    def __call__(self, *arguments: Any) -> Iterator[Step]:
        return smc(*arguments, particles=self.particles, variance=self.variance)

    @property
    def rows_per_image(self) -> int:
        return self.particles
