"""Whether a Fréchet distance can be set beside those that papers report."""

from driftguide.evaluation.features import FeatureNetwork
from driftguide.results import Json

SAMPLES = 50_000
MIN_REFERENCE = 10_000


def comparability(network: FeatureNetwork, samples: int, obstacle: str | None) -> Json:
    """The verdict with its reasons. `obstacle` says why the reference is unlike the papers', if it is."""
    reasons = []
    if network.paper_metric is None:
        reasons.append("papers use inception or dinov2-large features")
    if samples != SAMPLES:
        reasons.append(f"papers use {SAMPLES:,} samples")
    if obstacle:
        reasons.append(obstacle)
    if reasons:
        return {"comparable_with_papers": False, "comparability": f"Not comparable: {'; '.join(reasons)}."}
    note = f"Comparable with papers' {network.paper_metric}, if the reference holds their very pixels."
    return {"comparable_with_papers": True, "comparability": note}
