"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Context, Option

from zoo import process
from zoo.errors import ZooError, require_choice
from zoo.training.config.model_spec import parse_model, parse_options
from zoo.training.config.recipe import SYMMETRIES

_DATA = "A folder, a table, an archive, an .npz or a TFDS name."
_FLIPS = {"yes": True, "no": False, "auto": "auto"}

Data = Annotated[str, Argument(help=_DATA, metavar="DATA")]
DataOrSample = Annotated[str | None, Argument(help=f"{_DATA} Default: the bundled sample.", metavar="[DATA]")]
Model = Annotated[str, Argument(help="A .keras or .h5 file, a published model or a pretrained one.", metavar="MODEL")]
ModelOrExport = Annotated[
    str, Argument(help="A .keras or .h5 file, an export, or a name from `zoo list`.", metavar="MODEL")
]
ModelSpec = Annotated[str | None, Option("--model", help="A catalog name, NAME:option=value,... or a .keras file.")]
ModelOptions = Annotated[list[str] | None, Option("--option", "-o", help="A model option, such as dropout=0.3.")]

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Verbose = Annotated[bool, Option("--verbose", help="Show TensorFlow's logs.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
DataDir = Annotated[str | None, Option(help="Where a table's images are, or where TFDS keeps datasets.")]
LabelKey = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The label's column or TFDS feature. Also tags:split, cat,dog or cat..zebra."),
]
LabelPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Extracts the class from each file's path, as in '(cat|dog)'.")
]
ImageKey = Annotated[str | None, Option(metavar="COLUMN", help="The column or TFDS feature that holds the image.")]
GroupKey = Annotated[
    str | None, Option(metavar="COLUMN", help="Pictures that share a value stay on one side of every split.")
]
GroupPattern = Annotated[str | None, Option(metavar="REGEX", help="The same, from each file's path.")]
Split = Annotated[str | None, Option(help="Default: the test split, else images that the model did not train on.")]
InputShape = Annotated[str | None, Option(metavar="H,W,C", help="The input's height, width and channels.")]
PixelRange = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="For a model without a card: the pixels it expects.")
]
Preprocessing = Annotated[
    str | None,
    Option(metavar="NAME", help="For a model without a card: its keras.applications module, such as resnet50."),
]
Interpolation = Annotated[
    str | None,
    Option(metavar="nearest|bilinear|bicubic|lanczos", help="For a model without a card: its resampling filter."),
]
Antialias = Annotated[
    bool | None,
    Option("--antialias/--no-antialias", help="For a model without a card: whether downscaling is antialiased."),
]
ClassNames = Annotated[str | None, Option(metavar="A,B,...", help="For a model without a card: its classes, in order.")]
Outputs = Annotated[
    str | None, Option(metavar="logits|probabilities", help="For a model without a card: what it gives, if unclear.")
]
Resize = Annotated[str | None, Option(metavar="crop|pad|stretch", help="How pictures are made to fit the model.")]
Task = Annotated[str | None, Option(metavar="single_label|multi_label", help="For a model without a card, of logits.")]
Threshold = Annotated[
    str | None, Option(metavar="P", help="Name a class from this probability, in place of the card's.")
]
ThresholdGoal = Annotated[
    str | None, Option(help="For two classes or several labels: a probability, f1, balanced, recall=R or precision=P.")
]
Effort = Annotated[
    str | None,
    Option(metavar="fast|default|best", help="Fine-tune: for phones, in seconds; or for accuracy, in minutes."),
]
ClassWeight = Annotated[
    str | None, Option(metavar="balanced|none", help="How classes count. By default, only rare ones count for more.")
]
Plot = Annotated[str | None, Option("--out", metavar="FILE.png", help="Write the plot here.")]

Out = Annotated[str, Option(help="A .keras file, or a folder to make a new one in.")]
Epochs = Annotated[int | None, Option(help="Passes over the training data.")]
Seed = Annotated[int | None, Option(help="Seeds the weights, the order and the augmentation, never the split.")]
Size = Annotated[int | None, Option(help="The side of the model's input, in pixels.")]
BatchSize = Annotated[int | None, Option(help="Images a step, over all devices together.")]
Optimizer = Annotated[str | None, Option(help="muon, adamw or sgd.")]
LearningRate = Annotated[float | None, Option("--learning-rate", "--lr", help="The peak rate.")]
Validation = Annotated[float | None, Option(help="The share of the training data to hold out.")]
Flip = Annotated[str | None, Option(metavar="yes|no|auto", help="Mirror images; auto asks the validation data.")]
VerticalFlip = Annotated[str | None, Option(metavar="yes|no|auto", help="Mirror images top to bottom.")]
QuarterTurns = Annotated[str | None, Option(metavar="yes|no|auto", help="Turn images by 90, 180 or 270 degrees.")]
Rotate = Annotated[float | None, Option(help="Rotate images by up to this many degrees each way.")]
Brightness = Annotated[float | None, Option(help="Change the brightness by up to this share, such as 0.2.")]
Contrast = Annotated[float | None, Option(help="Change the contrast by up to this share.")]
Saturation = Annotated[float | None, Option(help="Change the saturation by up to this share.")]
Hue = Annotated[float | None, Option(help="Shift hues by up to this share of the colour wheel, at most 0.5.")]
Shift = Annotated[int | None, Option(help="Move images by up to this many pixels.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or float16. The saved model is always float32.")]
Resume = Annotated[bool, Option("--resume", help="Go on from an unfinished run's checkpoint.")]
Restart = Annotated[bool, Option("--restart", help="Discard an unfinished run's checkpoint.")]
Deterministic = Annotated[bool, Option("--deterministic", help="Make one seed give the same weights every time.")]
TensorBoard = Annotated[str | None, Option(metavar="DIR", help="Log the run for TensorBoard.")]


def describing(
    pixel_range: PixelRange = None,
    preprocessing: Preprocessing = None,
    interpolation: Interpolation = None,
    antialias: Antialias = None,
    class_names: ClassNames = None,
    input_shape: InputShape = None,
    outputs: Outputs = None,
    resize: Resize = None,
    task: Task = None,
    threshold: Threshold = None,
) -> None:
    """The flags for using a model without a card."""


def describing_a_start(
    pixel_range: PixelRange = None,
    preprocessing: Preprocessing = None,
    interpolation: Interpolation = None,
    antialias: Antialias = None,
    input_shape: InputShape = None,
    outputs: Outputs = None,
) -> None:
    """The same for training from one."""


def reading_data(
    data_dir: DataDir = None,
    label_key: LabelKey = None,
    label_pattern: LabelPattern = None,
    image_key: ImageKey = None,
    group_key: GroupKey = None,
    group_pattern: GroupPattern = None,
) -> None: ...


def running(
    effort: Effort = None,
    class_weight: ClassWeight = None,
    seed: Seed = None,
    out: Out = "saved_models/",
    force: Force = False,
    size: Size = None,
    resize: Resize = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    flip: Flip = None,
    vertical_flip: VerticalFlip = None,
    quarter_turns: QuarterTurns = None,
    rotate: Rotate = None,
    brightness: Brightness = None,
    contrast: Contrast = None,
    saturation: Saturation = None,
    hue: Hue = None,
    validation: Validation = None,
    threshold: ThresholdGoal = None,
    device: Device = "auto",
    precision: Precision = "auto",
    resume: Resume = False,
    restart: Restart = False,
    deterministic: Deterministic = False,
    tensorboard: TensorBoard = None,
) -> None:
    """The flags of both `train` and `finetune`."""


def _logging(verbose: Verbose = False) -> None: ...


def command(*groups: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of these groups too, which it reads through `arguments`, and sets the process up."""

    def extend(function: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(function, eval_str=True).parameters

        def run(**flags: Any) -> None:
            process.configure(
                verbose=flags["verbose"],
                deterministic=flags.get("deterministic", False),
                lean_imports=not flags.get("tensorboard"),  # Keras writes its logs with TensorFlow
            )
            function(**{name: flags[name] for name in own})

        shared = (each for group in (*groups, _logging) for each in inspect.signature(group).parameters.values())
        run.__signature__ = signature = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        run.__doc__ = function.__doc__
        return run

    return extend


def _numbers(flag: str, text: str, kind: Callable[[str], Any]) -> Any:
    try:
        return tuple(map(kind, text.replace("x", " ").replace(",", " ").split()))
    except ValueError:
        raise ZooError(f"{flag} takes numbers between commas; got {text!r}.") from None


def arguments(context: Context, *left_out: str) -> dict[str, Any]:
    """The flags that were given, which have the names of the Python arguments."""
    left_out += ("data", "as_json", "verbose", "deterministic", "option")
    given = {name: value for name, value in context.params.items() if value is not None and name not in left_out}
    for name, kind in (("input_shape", int), ("pixel_range", float), ("grow", float)):
        if name in given:
            given[name] = _numbers(f"--{name.replace('_', '-')}", given[name], kind)
    if "class_names" in given:
        given["class_names"] = [name.strip() for name in given["class_names"].split(",")]
    for name in given.keys() & SYMMETRIES:
        require_choice(f"--{name.replace('_', '-')}", given[name], _FLIPS)
        given[name] = _FLIPS[given[name]]
    return given


def model_and_options(spec: str | None, pairs: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    name, options = (None, {}) if spec is None else parse_model(spec)
    for pair in pairs or ():
        options |= parse_options(pair)
    return name, options
