"""What a latent pipeline's index and configs say, checked before any of its weights is touched."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from driftguide.checkpoints.diffusers_files import CONFIG, INDEX
from driftguide.support.errors import InputError
from driftguide.support.files import read_json
from driftguide.support.names import listing


class PipelineFamily(NamedTuple):
    """A class of diffusers pipeline that is supported."""

    components: Mapping[str, tuple[str, ...]]
    """The classes that each component may have. The first two are the denoiser and the autoencoder."""
    cfg_scale: float | None = None
    """The pipeline's own default."""


_KL = ("AutoencoderKL",)
_CLIP = {"text_encoder": ("CLIPTextModel",), "tokenizer": ("CLIPTokenizer", "CLIPTokenizerFast")}
_PROJECTED = ("CLIPTextModelWithProjection",)
FAMILIES = {
    "LDMPipeline": PipelineFamily({"unet": ("UNet2DModel",), "vqvae": ("VQModel", *_KL)}),
    "DiTPipeline": PipelineFamily(
        {"transformer": ("DiTTransformer2DModel", "Transformer2DModel"), "vae": _KL}, 4
    ),
    "StableDiffusionPipeline": PipelineFamily(
        {
            "unet": ("UNet2DConditionModel",),
            "vae": _KL,
            **_CLIP,
            "safety_checker": ("StableDiffusionSafetyChecker",),
            "feature_extractor": ("CLIPImageProcessor", "CLIPFeatureExtractor", "CLIPImageProcessorPil"),
        },
        7.5,
    ),
    "StableDiffusion3Pipeline": PipelineFamily(
        {
            "transformer": ("SD3Transformer2DModel",),
            "vae": _KL,
            "text_encoder": _PROJECTED,
            "text_encoder_2": _PROJECTED,
            "text_encoder_3": ("T5EncoderModel",),
            "tokenizer": _CLIP["tokenizer"],
            "tokenizer_2": _CLIP["tokenizer"],
            "tokenizer_3": ("T5TokenizerFast", "T5Tokenizer"),
        },
        7,
    ),
}
_OPTIONAL = {"safety_checker", "feature_extractor", "text_encoder_3", "tokenizer_3"}
_LIBRARIES = ("diffusers", "transformers", "stable_diffusion")
# Each asks for an input that no family here gives, or for another scaling of the latents.
_UNSUPPORTED_FIELDS = (
    "time_cond_proj_dim",
    "addition_embed_type",
    "class_embed_type",
    "num_class_embeds",
    "encoder_hid_dim_type",
    "latents_mean",
    "latents_std",
)


def listed_components(folder: Path) -> dict[str, tuple[str, str]]:
    """The library and the class of each component in the index, except the scheduler."""
    index = read_json(folder / INDEX) if (folder / INDEX).is_file() else {}
    pairs = {name: value for name, value in index.items() if isinstance(value, list) and len(value) == 2}
    return {
        name: (str(library), str(kind))
        for name, (library, kind) in pairs.items()
        if kind and name != "scheduler"
    }


def has_components(folder: Path) -> bool:
    """Whether the folder holds a pipeline of more than a U-Net on pixels."""
    return bool(listed_components(folder).keys() - {"unet"})


def check_family(folder: Path, title: str) -> str:
    """The name of the pipeline's class. Only known classes pass, so no code in the folder can be run."""
    name = read_json(folder / INDEX).get("_class_name")
    listed = listed_components(folder)
    if not isinstance(name, str) or name not in FAMILIES:
        components = listing([f"'{component}'" for component in listed])
        raise InputError(
            f"{title} is a {name} with {components}, which is not supported. Use a model of pixels, or one "
            f"of: {listing(list(FAMILIES))}."
        )
    known = FAMILIES[name].components
    for component, (library, kind) in listed.items():
        if library not in _LIBRARIES or kind not in known.get(component, ()):
            raise InputError(
                f"{title} has the unsupported component '{component}', a {kind} of {library}. Use a plain "
                f"{name}."
            )
    if missing := known.keys() - listed.keys() - _OPTIONAL:
        raise InputError(f"{title} lacks the component '{min(missing)}'. Give the whole pipeline.")
    return name


def read_config(folder: Path, component: str, title: str) -> dict[str, Any]:
    config = read_json(folder / component / CONFIG)
    if field := next(filter(config.get, _UNSUPPORTED_FIELDS), None):
        raise InputError(
            f"In {title}, the {component} has '{field}', which is not supported. Use a plain model."
        )
    return config
