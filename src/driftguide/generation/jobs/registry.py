"""The list of the jobs, and the choice of one for each input."""

from typing import Any

from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.generation.jobs.decode import Decode
from driftguide.generation.jobs.denoise import Denoise
from driftguide.generation.jobs.enlarge import Enlarge
from driftguide.generation.jobs.invert import Invert
from driftguide.generation.jobs.job import Job
from driftguide.generation.jobs.repaint import Repaint
from driftguide.generation.jobs.repair import Repair
from driftguide.generation.jobs.repair_defects import RepairDefects
from driftguide.generation.jobs.restore import Restore
from driftguide.generation.jobs.sample import Sample
from driftguide.generation.planning import Order
from driftguide.generation.request import Request
from driftguide.locating.locator import Locator

JOBS: list[type[Job]] = [Decode, Sample, RepairDefects, Repair, Repaint, Invert, Denoise, Enlarge, Restore]
"""An input goes to the first job that accepts it."""


def order_for(
    request: Request, backbone: Backbone, classifier: GuidingClassifier | None, locator: Locator | None = None
) -> Order[Any]:
    """The order that the jobs for such a request take."""
    order_type = next(job.order_type for job in JOBS if isinstance(request, job.order_type.request_type))
    return order_type(request, backbone, classifier, locator)


def jobs_for(order: Order[Any]) -> list[Job]:
    """The job of each input. Inputs that are alike share one."""
    candidates = [job for job in JOBS if isinstance(order, job.order_type)]
    built: dict[Any, Job] = {}
    jobs = []
    for number in range(order.input_count):
        job = next(job for job in candidates if job.accepts(order, number))
        key = job, order.variant(number)
        if key not in built:
            built[key] = job(order, number)
        jobs.append(built[key])
    return jobs
