"""What the public calls return. Each is a plain dictionary, and is what its command prints with `--json`."""

from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
_WithClass = TypedDict("_WithClass", {"class": str | None})


class EditRecord(_WithClass):
    index: int
    source: str
    file: NotRequired[str]
    """The path of the result in the run's folder, once it is saved."""
    map: str
    """The stem of its input's files in `maps/`."""
    before: float | None
    """The class's probability, by the guiding classifier. None without a class or a classifier."""
    after: float | None
    reached: bool | None
    targets: NotRequired[dict[str, Json]]
    """Each target's `wanted` value, and its probability or its number `before` and `after`."""
    change: float
    reconstruction_error: NotRequired[float]
    score: NotRequired[float]
    """The input's score by the locator, in a repair of defects."""
    outcome: NotRequired[Literal["sound", "repaired", "failed"]]


class Location(TypedDict):
    source: str
    file: str
    """The image's path from the deepest folder that holds all the inputs."""
    map: str
    """The stem of the image's files in `maps/` and `masks/`."""
    score: float
    """How defective the image is, in deviations above the mean of sound images."""
    flagged: bool
    area: float
    """The share of the image that its mask covers."""


class Restoration(_WithClass):
    index: int
    source: str
    file: NotRequired[str]
    noise: float
    measurement_error: float


class ForecastScores(TypedDict):
    """Means over the sensors, in their deviations."""

    mae: float
    crps: float
    coverage: float
    """The share of real values within the band from 5% to 95%."""


class Manifest(TypedDict, total=False):
    """All that is needed to repeat a run, and what it cost. Some keys are for one kind of run only."""

    model: str
    classifier: str | None
    preset: str
    flags: str
    hub: str | None
    crop: int
    """The side of the crops that the model learned from, if it did."""
    denoiser_digest: str
    codec_digest: str
    """The digest of the decoder or the autoencoder that the model was trained with."""
    classifier_digest: str | None
    family: str
    digest: str
    classes: list[str]
    blend: dict[str, float]
    avoid: list[str]
    target_turns: dict[str, list[Any]]
    targets: list[Json]
    """The targets of each sample."""
    noun: str
    """The word for the results, such as "images" or "signals"."""
    axes: Json
    like: list[str]
    directions_digest: str
    guidance: float
    other_jobs: list[Json]
    """The keys in which another job differs, if some inputs need one, as rows with gaps do."""
    own_guide: bool
    aims: list[Json]
    n: int
    seed: int
    settings: Json
    sampler_options: Json
    timesteps: list[int]
    times: list[float]
    """The model's own times of the timesteps, if its time is continuous."""
    prompt: str
    negative_prompt: str
    trajectory: bool
    intensity: list[float]
    precision: str
    batch_size: int
    device: str
    versions: dict[str, str]
    network_calls: int
    seconds: float
    effective_sample_size: float
    count: int
    out: str
    method: str
    strength: float
    source_class: str | None
    images: list[str]
    inputs_digest: str
    mask: str | None
    masked_share: float | None
    reconstruction_error: float
    reconstruction_psnr: float
    keep: bool
    each: int
    edits: list[EditRecord]
    locator_digest: str
    false_alarms: float
    threshold: float
    """The score above which an image is flagged."""
    flagged: int
    locations: list[Location]
    outcomes: dict[str, int]
    """How many results of a repair have each `outcome`."""
    damage: Json
    measurement_error: float
    restorations: list[Restoration]
    window: int
    length: int
    from_date: str | None
    table: str
    files: list[str]
    file: str
    """The name of a filled table."""
    filled_cells: int
    added_rows: int
    horizon: int
    known_columns: list[str]
    """The columns that a table gives in the time to forecast."""
    mae: float
    crps: float
    coverage: float
    baselines: dict[str, ForecastScores]
    beaten_by: list[str]
    """The baselines that have a lower `mae` or `crps`."""
    origins: int


class Accuracy(TypedDict):
    timestep: int
    noise: float
    accuracy: float
    chance: float
    images: int


class HeldOut(TypedDict):
    """How the saved weights do on held-out data."""

    loss: float
    seen_loss: float
    """The loss on training images, with the same noise."""
    best_step: int
    saved_step: int
    """The step of the saved weights. A classifier's may be earlier than the run's last."""
    verdict: Literal["too short", "improving", "levelled", "memorising", "stopped early"]


class Trained(TypedDict):
    out: str
    step: int
    loss: float
    images_seen: int
    minutes: float
    parameters: int
    classes: list[str] | None
    held_out: NotRequired[HeldOut]
    window: NotRequired[int]
    """The steps of a window, for a model of recordings."""
    decoder: NotRequired["Trained"]
    """The run of the decoder, if the model has one."""


class Strength(TypedDict):
    scale: float
    cap: float
    cfg_scale: NotRequired[float]
    directions: NotRequired[float]
    reason: str


class TrainedLocator(TypedDict):
    out: str
    sound: str
    """The class that was taken to have no defects."""
    counts: dict[str, int]
    """The numbers of `sound` and of `defective` images that it learned from."""
    held_out_auroc: float | None
    """How well it tells held-out defective images from sound ones, if there were any."""
    minutes: float


class TrainedClassifier(Trained):
    locator: NotRequired[TrainedLocator]
    strength: Strength
    kind: str
    accuracy_by_noise: list[Accuracy]
    attributes: list[Json]
    rare_classes: dict[str, int]
    """The number of training images of each class that has under half as many as the largest."""


class Worth(TypedDict):
    """What a standard learner gains from samples."""

    helps: bool
    """Whether `gain` is more than twice its error."""
    balanced_accuracy: dict[str, float]
    """The mean over seeds for `real`, for `augmented`, and for each plain remedy."""
    errors: dict[str, float]
    """The standard error of each, over the seeds."""
    best_baseline: str
    gain: float
    """The balanced accuracy of `augmented`, less that of the best baseline."""
    gain_error: float
    """The standard error of the gain, over both the seeds and the scored items."""


class Augmented(Worth):
    out: str
    data: str
    """The copy's path in `out`."""
    added: dict[str, int]
    learner: str
    scored_on: str
    """The name of a split, or "folds"."""
    scored: dict[str, int]
    """The number of real items of each class that were scored on."""
    caveat: str | None
    masks: str | None
    """The folder in `out` that has each sample's mask, if the samples are defects."""


class Converted(TypedDict):
    out: str
    format: str
    classes: list[str | None] | list[str] | None


class Facts(TypedDict, total=False):
    """The facts about data or a model. `kind` says which, and decides which of the other keys there are."""

    kind: str
    channels: int
    height: int
    width: int
    intensity: list[float]
    classes: list[str] | None
    count: int
    class_counts: dict[str, int]
    attributes: list[Json]
    units: Json
    unlabelled: int
    splits: dict[str, int]
    family: str
    denoiser: Json
    autoencoder: Json
    classifier: Json | None
    locator: Json
    accuracy_by_noise: list[Accuracy]
    defaults: Json
    presets: Json
    origins: dict[str, str]
    time: list[str]
    step: str
    id_columns: list[str]
    sensors: list[str]
    attribute_columns: Json
    recordings: int
    steps: int
    gaps: int


class Scores(TypedDict):
    """The measures of a set of samples. One that the counts do not allow is None."""

    frechet: float | None
    kid: float | None
    precision: float | None
    recall: float | None
    class_rate: float | None
    errors: dict[str, float | None]
    count: int
    reference_count: int | None


class CopyCheck(TypedDict):
    """The check for copies, by the ratio of an image's distances to its nearest and fifth nearest."""

    threshold: float
    """The ratio below which an image is a copy."""
    real_images: int
    real_copies: int
    """The copies found among those real images, none of which is really one."""


class Evaluation(Scores):
    floor: Json | None
    per_class: dict[str, Scores]
    features: str
    comparable_with_papers: bool
    comparability: str
    stored_statistics: bool
    seed: NotRequired[int]
    split: NotRequired[str | None]
    crops: NotRequired[bool]
    """Whether the samples were compared with crops of the reference, and not with its whole images."""
    inception_score: NotRequired[float]
    inception_score_deviation: NotRequired[float]
    nearest_distance: NotRequired[dict[str, float]]
    copies: NotRequired[int]
    copy_check: NotRequired[CopyCheck]
    told_apart: NotRequired[float | None]
    """How often a random forest tells samples from real ones. `floor` has the same for real data."""
    trained_on: NotRequired[Json | None]
    """A classifier's held-out accuracy after learning from `samples`, and from `real` data."""
    out: str | None


class RecordingScores(TypedDict):
    count: int
    """The windows of samples that were compared."""
    window: int
    sensors: list[str]
    told_apart: float | None
    floor: Json
    autocorrelation: list[Json]
    correlation: Json | None
    copies: int
    copy_check: Json
    out: str | None


class MapScores(TypedDict):
    pixel_auroc: float
    dice: float
    threshold: float
    threshold_method: str
    best_dice: float
    """The Dice at the one threshold that suits these very masks best."""
    mean_ap: float
    """The mean, over the images with a defect, of each map's average precision."""
    image_auroc: float | None
    """How well an image's `score`, or else its `change`, tells those with a defect from those without."""
    count: int
    without_mask: int
    out: str | None


class Likelihood(TypedDict):
    bits_per_dim: float
    standard_error: float | None
    prior: float
    steps: float
    decoder: float
    count: int
    split: str | None
    terms: int | str
    seed: int
    dimensions: int
    values: int
    conditional: bool
    by_noise: list[dict[str, float]]
    model: Manifest
    seconds: float
    per_image: NotRequired[list[Json]]
    out: str | None


class Tuning(TypedDict):
    recommended_scale: float | None
    """The scale to use, or None for a model with no classes."""
    setting: str | None
    qualities: Json | None
    """The presets that were stored."""
    sweep: list[Json]
    better_than_chance: bool
    settings: Json
    features: str
    seed: int
    seconds: float
    saved: str | None
    out: str | None


class Explanation(_WithClass):
    out: str
    files: list[str]
    points: int
    classes: list[str]
    guidance: list[dict[str, float]]
    seconds: float
