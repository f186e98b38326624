"""CIFAR-100 with a network small enough to ship."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar100",
    model="sprintnet",
    model_options={
        "widths": (32, 96, 160),
        "depths": (2, 3, 2),
        "head_width": 480,
        "activation": "silu",
        "pooling": "average",
    },
    epochs=26,
    batch_size=256,
    learning_rate=0.06,
    adam_rate=0.04,
    momentum=0.8,
    hold=0.15,
    label_smoothing=0.3,
    augment=Augment(flip=True, shift=2),
    grow=(18 / 32, 18 / 32, 26 / 32, 26 / 32, 1),
    expected_accuracy=0.6998,
    expected_spread=0.0042,
)

if __name__ == "__main__":
    recipe.main()
