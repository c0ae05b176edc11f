"""The list of the kinds of data."""

from driftguide.data.pixels import ImageFormat
from driftguide.kinds.channels import Channels
from driftguide.kinds.kind import Kind
from driftguide.kinds.pictures import Pictures
from driftguide.kinds.series import Series

KINDS: list[type[Kind]] = [Pictures, Channels, Series]


def kind_of(data_format: ImageFormat) -> Kind:
    """The first kind that holds data of that format."""
    return next(kind(data_format) for kind in KINDS if kind.holds(data_format))
