"""Handwritten digits in one epoch."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="mnist",
    model="sprintnet",
    model_options={
        "widths": (8, 32, 64),
        "depths": (1, 1, 2),
        "downsample": ("stride", "stride", "max"),
        "pooling": "flatten",
    },
    epochs=1,
    batch_size=256,
    learning_rate=0.18,
    momentum=0.7,
    label_smoothing=0.2,
    augment=Augment(shift=1),
    expected_accuracy=0.9939,
    expected_spread=0.0007,
)

if __name__ == "__main__":
    recipe.main()
