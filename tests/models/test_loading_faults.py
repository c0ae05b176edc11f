"""A model that cannot be fetched or loaded is refused with its cause, and cached weights work offline."""

import errno
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import diffusers
import pytest
import torch
import transformers
from huggingface_hub import errors
from huggingface_hub.utils import filter_repo_objects

import driftguide as dg
from driftguide.checkpoints import hub
from driftguide.checkpoints.measured import BUILT_IN_FOLDER
from driftguide.checkpoints.pipelines import StoredPipeline
from tests.helpers import assert_same
from tests.models import latent_pipelines as tiny

ASKED = {"n": 1, "seed": 0, "steps": 1, "prompt": "a cat"}


def answer(kind, status):
    return kind("Client Error", response=SimpleNamespace(status_code=status, headers={}, request=None))


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def wrapped(cause):
    """An error as transformers and the hub's client pass it on."""
    error = OSError("Please check your internet connection")
    error.__cause__ = cause
    return error


@pytest.fixture(scope="module")
def text_to_image(tmp_path_factory):
    return tiny.saved(tiny.stable_diffusion, tmp_path_factory.mktemp("sd"))


class Hub:
    """Serves the folder `remote` into the folder `commit`. Offline, a file that is not there is an error."""

    is_online = True

    def __call__(self, repository, *, allow_patterns, **_):
        names = [path.relative_to("remote").as_posix() for path in Path("remote").rglob("*.*")]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            if not (self.is_online or Path("commit", name).exists()):
                raise errors.LocalEntryNotFoundError(name)
            Path("commit", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("remote", name), Path("commit", name))
        return "commit"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (answer(errors.GatedRepoError, 401), "gated. Accept its terms at https://huggingface.co/owner/name"),
        (answer(errors.RepositoryNotFoundError, 401), "does not exist, or is private"),
        (answer(errors.RevisionNotFoundError, 404), "no such revision"),
        (answer(errors.HfHubHTTPError, 403), "refused your token"),
        (answer(errors.HfHubHTTPError, 429), "limit on downloads"),
        (answer(errors.HfHubHTTPError, 503), "HTTP 503"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
        (MemoryError(), "not enough memory"),
    ],
)
def test_a_failed_download_names_its_cause(error, cause, monkeypatch):
    monkeypatch.setattr(hub, "snapshot_download", raising(error))
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", raising(wrapped(error)))
    images = dg.ImageSet.from_tensor(torch.zeros(2, 1, 8, 8), [None] * 2)
    for call in (lambda: dg.load("owner/name"), lambda: dg.evaluate(images, images, features="owner/name")):
        with pytest.raises(dg.InputError, match=cause) as refused:
            call()
        assert "connection" not in str(refused.value)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        wrapped(RuntimeError("unable to mmap 9 bytes from file: Cannot allocate memory (12)")),
    ],
)
def test_too_little_memory_is_not_called_damage(error, text_to_image, monkeypatch):
    monkeypatch.setattr(diffusers.UNet2DConditionModel, "from_pretrained", raising(error))
    with pytest.raises(dg.InputError, match="not enough memory for the weights of the unet"):
        dg.load(text_to_image[1]).sample(**ASKED)
    monkeypatch.setattr("safetensors.torch.load_file", raising(error))
    with pytest.raises(dg.InputError, match=r"not enough memory for the weights of .*denoiser"):
        dg.load("fashion")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_named_and_its_remedy_works():
    torch.jit.script(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 2))).save("scripted.pt")
    with pytest.raises(dg.InputError, match=r"is TorchScript.*torch\.jit\.load"):
        dg.load("fashion", classifier="scripted.pt")
    classifier = dg.CleanClassifier(torch.jit.load("scripted.pt"), ["a", "b"])
    assert len(dg.load("fashion", classifier=classifier).sample("a", 1, steps=1)) == 1


def test_a_clone_without_git_lfs_is_named():
    folder = shutil.copytree(BUILT_IN_FOLDER / "fashion", Path("clone"))
    (folder / "denoiser.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(dg.InputError, match="git lfs pull"):
        dg.load(folder)


@pytest.mark.parametrize(("cached", "wanted"), [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_offline_any_cached_form_of_the_weights_is_used(cached, wanted, text_to_image, monkeypatch):
    for variant in (None, "fp16"):
        text_to_image[0].save_pretrained("remote", variant=variant)
    monkeypatch.setattr(hub, "snapshot_download", remote := Hub())
    dg.load("owner/name").sample(**ASKED, precision=cached)
    assert len(list(Path("commit/unet").glob("*.safetensors"))) == 1
    remote.is_online = False
    offline = dg.load("owner/name").sample(**ASKED, precision=wanted)
    assert_same(offline.images, dg.load("remote").sample(**ASKED, precision=wanted).images)
    next(Path("commit/unet").glob("*.safetensors")).unlink()
    with pytest.raises(dg.InputError, match="Check the connection"):
        dg.load("owner/name").sample(**ASKED)


def test_bin_files_load_without_a_word(text_to_image, caplog, monkeypatch):
    pipeline, folder = text_to_image
    pipeline.save_pretrained("bins", safe_serialization=False)
    Path("bins/text_encoder/model.safetensors").unlink(missing_ok=True)
    torch.save(pipeline.text_encoder.state_dict(), "bins/text_encoder/pytorch_model.bin")
    for library in ("diffusers", "transformers"):
        monkeypatch.setattr(logging.getLogger(library), "propagate", True)
    assert_same(dg.load("bins").sample(**ASKED).images, dg.load(folder).sample(**ASKED).images, atol=1e-4)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_text_encoders_and_the_denoiser_take_turns_on_the_device(tmp_path, monkeypatch):
    """The device `cpu:0` stands in for a card."""
    model = dg.load(tiny.saved(tiny.stable_diffusion_3, tmp_path)[1], device="cpu")
    card = model.backbone.device = torch.device("cpu", 0)
    held, together = set(), []

    def note(networks, device):
        names = {type(network).__name__ for network in networks}
        held.update(names) if device == card else held.difference_update(names)
        together.append(len(held))

    def load(self, dtype, device, real=StoredPipeline.denoiser):
        note([network := real(self, dtype, device)], device)
        return network

    monkeypatch.setattr(StoredPipeline, "denoiser", load)
    monkeypatch.setattr(torch.nn.ModuleList, "to", note)
    for prompt in ("a cat", "a dog"):
        model.sample(**ASKED | {"prompt": prompt})
    assert (max(together), held) == (1, {"SD3Transformer2DModel"})
