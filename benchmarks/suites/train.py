"""Time to accuracy: each recipe beside its peer."""

from benchmarks import inputs
from benchmarks.harness import HERE, PRECISION, ZOO, Case, Measurement, Results, peer
from benchmarks.tables import accuracy, mean, seconds, table

RECIPES = {  # the command's arguments, and the peer's dataset
    "mnist": (["mnist"], "mnist"),
    "fashion_mnist_1_epoch": (["fashion_mnist", "--epochs", "1"], "fashion_mnist"),
    "fashion_mnist": (["fashion_mnist"], "fashion_mnist"),
    "cifar10_1_epoch": (["cifar10", "--epochs", "1"], "cifar10"),
    "cifar10": (["cifar10"], "cifar10"),
    "cifar10_90": (["cifar10_90"], "cifar10"),
}
SEEDS = 3


def recipes_for(dataset: str) -> dict[str, list[str]]:
    return {name: arguments for name, (arguments, used) in RECIPES.items() if used == dataset}


def ours(name: str, arguments: list[str], **options) -> Case:
    return Case(f"train/{name}", lambda seed: [ZOO, "train", *arguments, "--seed", seed, "--json"], **options)


def theirs(name: str, environment: str, script: str, dataset: str, *arguments: str) -> Case:
    def command(seed: int) -> list[object]:
        return peer(environment, script, inputs.anonymous(dataset), seed, *arguments)

    return Case(f"train/{name}", command, SEEDS)


def side_by_side(precision: str) -> list[Case]:
    cases = []
    for dataset in inputs.DATASETS:
        cases.append(theirs(f"{precision}/peer/{dataset}", "keras", "official_examples.py", dataset))
        cases += [
            ours(f"{precision}/{name}", [*arguments, "--precision", precision], runs=SEEDS, warm=dataset)
            for name, arguments in recipes_for(dataset).items()
        ]
    return [*cases, theirs(f"{precision}/peer/airbench", "torch", "airbench_cpu.py", "cifar10", precision)]


FLOAT32 = ("--precision", "float32")
CASES = [
    ours("cold/sample", [*FLOAT32], cold_cache=True),
    ours("float32/sample", [*FLOAT32], runs=SEEDS, warm="fashion_sample"),
    *(ours(f"cold/{dataset}", [dataset, *FLOAT32], cold_cache=True) for dataset in inputs.DATASETS),
    *side_by_side("float32"),
    *(side_by_side("bfloat16") if PRECISION == "bfloat16" else ()),
]


def command(name: str) -> str:
    return f"`zoo train {' '.join(RECIPES[name][0])}`"


def compared(results: Results, precision: str) -> dict[str, str]:
    """The tables of the time to the end, and of the time to equal accuracy, for the datasets that have been run."""
    recipes = {name: results.get(f"train/{precision}/{name}", []) for name in RECIPES}
    rows, equal = [], []
    for dataset in filter(recipes.get, inputs.DATASETS):
        own, other = recipes[dataset], results[f"train/{precision}/peer/{dataset}"]
        ratio = f"{mean(other) / mean(own):.1f}×"
        rows.append((command(dataset), accuracy(own), seconds(own), accuracy(other), seconds(other), ratio))
        as_good = [name for name in recipes_for(dataset) if mean(recipes[name], "accuracy") >= mean(other, "accuracy")]
        quickest = min(as_good, key=lambda name: mean(recipes[name]))
        enough = mean(other) - mean(other, "needless_seconds")
        equal.append(_beside(f"Official example, `{dataset}`", other, enough, quickest, recipes[quickest]))
    airbench = results[f"train/{precision}/peer/airbench"]
    equal.append(_beside("airbench", airbench, mean(airbench), "cifar10_90", recipes["cifar10_90"]))
    return {
        f"train-{precision}": table(
            ("Command", "Test accuracy", "Time", "Official example", "Its time", "Sooner by"), rows
        ),
        f"equal-{precision}": table(
            ("Peer", "Its accuracy", "Reached in", "Command", "Test accuracy", "Time", "Sooner by"), equal
        ),
    }


def tables(results: Results) -> dict[str, str]:
    cold = [
        (
            f"`zoo train {name}`".replace(" sample", ""),
            seconds(results[f"train/cold/{name}"]),
            seconds(warm),
            accuracy(warm),
        )
        for name in (*inputs.DATASETS, "sample")
        for warm in [results[f"train/float32/{name}"]]
    ]
    calibrated = {
        name: f"{mean(results[f'train/float32/{name}'], 'calibration_error'):.1%}" for name in inputs.DATASETS
    }
    plot(results)
    return {
        **compared(results, "float32"),
        **compared(results, "bfloat16"),
        "calibration": table([f"`{name}`" for name in calibrated], [list(calibrated.values())]),
        "cold": table(("Command", "Cache cold", "Cache warm", "Test accuracy"), cold),
    }


def _beside(label: str, other: list[Measurement], taken: float, name: str, own: list[Measurement]) -> tuple[str, ...]:
    return (
        label,
        accuracy(other),
        f"{taken:.1f} s",
        command(name),
        accuracy(own),
        seconds(own),
        f"{taken / mean(own):.1f}×",
    )


def plot(results: Results) -> None:
    from zoo.plots import BLUE, GREY, Figure

    figure = Figure(9.6, 3.3)
    for position, dataset in enumerate(inputs.DATASETS, 1):
        axes = figure.chart(1, 3, position, title=dataset, xscale="log", xlabel="Seconds, whole process", xlim=(3, 800))
        own = [results[f"train/float32/{name}"] for name in recipes_for(dataset)]
        points = sorted((mean(runs), 100 * mean(runs, "accuracy")) for runs in own)
        axes.plot(*zip(*points, strict=True), "o-", color=BLUE, label="convzoo")
        for name, marker, label in ((dataset, "s", "official example"), ("airbench", "^", "airbench, PyTorch")):
            if name == dataset or dataset == "cifar10":
                runs = results[f"train/float32/peer/{name}"]
                axes.plot(mean(runs), 100 * mean(runs, "accuracy"), marker, color=GREY, label=label)
        axes.set_xticks((3, 10, 30, 100, 300), ("3", "10", "30", "100", "300"))
        axes.set_ylim({"mnist": (98.5, 100), "fashion_mnist": (88, 94), "cifar10": (65, 95)}[dataset])
    figure.axes[0].set_ylabel("Test accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.write(HERE.parent / "docs" / "accuracy-time.png", force=True)
