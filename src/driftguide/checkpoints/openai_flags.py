"""OpenAI's command-line flags, which hold what the shapes of a checkpoint cannot tell."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt

from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.support.errors import InputError
from driftguide.support.records import Record

_FLAG = re.compile(r"""--([\w-]+)(?:=|\s+(?!--))?["']?([^\s"'\\]*)""")
# These set up training, hardware or files, and change nothing in a trained network.
_IRRELEVANT = re.compile(
    r"(classifier_)?use_fp16|fp16_scale_growth|use_checkpoint|use_kl|rescale_learned_sigmas|dropout|lr"
    r"|(micro)?batch(_size)?|num_samples|weight_decay|ema_rate|schedule_sampler|iterations|noised"
    r"|anneal_lr|lr_anneal_steps|(log|save|eval)_interval|resume_checkpoint|\w+_(path|dir)"
)
_OF_SAMPLING = {"classifier_scale", "use_ddim", "clip_denoised"}
# guided-diffusion has these, and improved-diffusion does not.
_OF_GUIDED_DIFFUSION = {"resblock_updown", "num_head_channels", "use_new_attention_order", "channel_mult"}


def _published(size: int, width: int, depth: int, multipliers: str, rest: str) -> str:
    """The flags of one of guided-diffusion's published models."""
    return (
        f"--image_size {size} --num_channels {width} --num_res_blocks {depth} --channel_mult {multipliers} "
        "--learn_sigma True --use_scale_shift_norm True --resblock_updown True --timestep_respacing 250 "
        "--attention_resolutions 32,16,8 --classifier_attention_resolutions 32,16,8 --classifier_width 128 "
        f"--classifier_depth {4 if size == 64 else 2} --classifier_pool attention {rest}"
    )


_LABELLED = "--class_cond True --classifier_scale"
_UNLABELLED = "--class_cond False --classifier_scale"
_HEADS = "--num_head_channels 64"
_ONLY_AT_64 = "--use_new_attention_order True --noise_schedule cosine"
_PLAIN_256 = _published(256, 256, 2, "1,1,2,2,4,4", f"{_HEADS} {_UNLABELLED} 10")
PRESETS = {
    "64x64_diffusion": _published(64, 192, 3, "1,2,3,4", f"{_HEADS} {_LABELLED} 1 {_ONLY_AT_64}"),
    "128x128_diffusion": _published(128, 256, 2, "1,1,2,3,4", f"--num_heads 4 {_LABELLED} 0.5"),
    "256x256_diffusion": _published(256, 256, 2, "1,1,2,2,4,4", f"{_HEADS} {_LABELLED} 1"),
    "512x512_diffusion": _published(512, 256, 2, "0.5,1,1,2,2,4,4", f"{_HEADS} {_LABELLED} 4"),
    **dict.fromkeys(("256x256_diffusion_uncond", "lsun_bedroom", "lsun_cat", "lsun_horse"), _PLAIN_256),
    "cifar10_uncond_50M_500K": (
        "--image_size 32 --num_channels 128 --num_res_blocks 3 --channel_mult 1,2,2,2 --num_heads 4 "
        "--attention_resolutions 16,8 --use_scale_shift_norm True --resblock_updown False --class_cond False "
        "--learn_sigma True --diffusion_steps 4000 --noise_schedule cosine --rescale_timesteps True "
        "--timestep_respacing 250"
    ),
}
PRESETS |= {f"{side}x{side}_classifier": PRESETS[f"{side}x{side}_diffusion"] for side in (64, 128, 256, 512)}

_Numbers = Annotated[str, Field(pattern=r"^(\d+(\.\d+)?(,\d+(\.\d+)?)*)?$")]


class Flags(Record):
    """The flags of OpenAI's scripts, with their defaults. Those that default to None show in the shapes."""

    image_size: PositiveInt
    num_heads: PositiveInt = 4
    num_heads_upsample: int = -1
    num_head_channels: int = -1
    use_new_attention_order: bool = False
    noise_schedule: Literal["linear", "cosine"] = "linear"
    diffusion_steps: int = 1000
    predict_xstart: bool = False
    rescale_timesteps: bool | None = None

    num_channels: int | None = None
    num_res_blocks: int | None = None
    channel_mult: _Numbers | None = None
    attention_resolutions: _Numbers | None = None
    class_cond: bool | None = None
    learn_sigma: bool | None = None
    use_scale_shift_norm: bool | None = None
    resblock_updown: bool | None = None
    classifier_width: int | None = None
    classifier_depth: int | None = None
    classifier_attention_resolutions: _Numbers | None = None
    classifier_use_scale_shift_norm: bool | None = None
    classifier_resblock_updown: bool | None = None
    classifier_pool: str | None = None

    timestep_respacing: str = ""
    classifier_scale: float = 1.0
    use_ddim: bool = False
    sigma_small: bool = False
    clip_denoised: bool = True

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a command line. Quotes, line breaks, a script's name and `MODEL_FLAGS=` may be left in."""
        values = {name.replace("-", "_"): value for name, value in _FLAG.findall(text)}
        kept = {name: value for name, value in values.items() if not _IRRELEVANT.fullmatch(name)}
        return cls.parse(kept, "OpenAI's flags")

    @classmethod
    def of_preset(cls, name: str) -> Self:
        known = {preset.lower(): text for preset, text in PRESETS.items()}
        if (text := known.get(name.lower().removesuffix(".pt"))) is None:
            raise InputError(f"Unknown preset '{name}'. Choose one of: {', '.join(PRESETS)}.")
        return cls.from_text(text)

    @property
    def schedule(self) -> ScheduleSpec:
        return ScheduleSpec(kind=self.noise_schedule, timesteps=self.diffusion_steps)

    @property
    def heads(self) -> dict[str, int | None]:
        """The denoiser's attention heads, as fields of a `UNetConfig`. OpenAI's −1 stands for no value."""
        if self.num_head_channels > 0:
            return {"head_width": self.num_head_channels}
        up_heads = self.num_heads_upsample if self.num_heads_upsample > 0 else None
        return {"heads": self.num_heads, "up_heads": up_heads}

    @property
    def time_scale(self) -> float:
        guided = self.model_fields_set & _OF_GUIDED_DIFFUSION
        if self.rescale_timesteps is None and self.diffusion_steps != 1000 and not guided:
            raise InputError(
                "OpenAI's flags leave out --rescale_timesteps, whose default differs between their two "
                "projects. Add it: True for improved-diffusion, False for guided-diffusion."
            )
        return 1000 / self.diffusion_steps if self.rescale_timesteps else 1.0

    def sampling(self, *, learned_variance: bool) -> dict[str, Any]:
        """The sampler and settings that the flags describe, if any, as fields of a `DenoiserSpec`."""
        if not (self.timestep_respacing or self.model_fields_set & _OF_SAMPLING):
            return {}
        sampler = "ddim" if self.use_ddim else "ddpm"
        respacing = self.timestep_respacing or str(self.diffusion_steps)
        settings = {"respacing": respacing, "scale": self.classifier_scale, "cap": 0.0}
        if not (self.use_ddim or learned_variance):
            settings["variance"] = "small" if self.sigma_small else "large"
        return {"sampler": sampler, "recommended": {sampler: settings | {"clip": self.clip_denoised}}}
