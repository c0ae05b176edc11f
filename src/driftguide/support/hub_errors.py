"""The cause of a failed download from the Hugging Face hub, and its remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from driftguide.support.errors import InputError, causes, first_line, out_of_memory

_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


@contextmanager
def from_hub(name: str, failure: str, usual_remedy: str) -> Iterator[None]:
    """Turn any error in fetching or loading the model `name` into a message that names its cause."""
    try:
        with out_of_memory(f"'{name}'. Close other programs, or choose a smaller model"):
            yield
    except InputError:
        raise
    except Exception as error:  # Transports, parsers and model classes raise errors with no common base.
        known = next(filter(None, (_explained(cause, name) for cause in causes(error))), None)
        message = f"{failure}: {known}" if known else f"{failure} ({first_line(error)}). {usual_remedy}"
        raise InputError(message) from error


def _explained(error: BaseException, name: str) -> str | None:
    from huggingface_hub import constants, errors  # Slow to import, and a cached model never needs it.

    match error:
        case errors.GatedRepoError():
            return f"it is gated. Accept its terms at https://huggingface.co/{name}, and {_LOG_IN}."
        case errors.RepositoryNotFoundError():
            return f"it does not exist, or is private. Check the name. For a private model, {_LOG_IN}."
        case errors.RevisionNotFoundError():
            return "it has no such revision. Give one of its branches, tags or commits."
        case errors.DisabledRepoError():
            return "the hub has disabled it. Choose another model."
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            return f"the hub refused your token. With one that may read this model, {_LOG_IN}."
        case errors.HfHubHTTPError() if error.response.status_code in (402, 429):
            return f"you have reached the hub's limit on downloads. Wait, or {_LOG_IN}."
        case errors.HfHubHTTPError() if error.response.status_code >= 500:
            return f"the hub itself has a fault (HTTP {error.response.status_code}). Try again later."
        case OSError() if error.errno in _CANNOT_WRITE:
            where = error.filename or constants.HF_HUB_CACHE
            return f"{error.strerror} at {where}. Correct that, or set HF_HUB_CACHE to another folder."
    return None
