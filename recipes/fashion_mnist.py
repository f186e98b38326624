"""Fashion-MNIST in two epochs."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="fashion_mnist",
    model="sprintnet",
    model_options={
        "widths": (8, 32, 64),
        "depths": 1,
        "downsample": ("stride", "stride", "max"),
        "head_width": 128,
        "pooling": "flatten",
    },
    epochs=2,
    batch_size=256,
    learning_rate=0.095,
    hold=0.25,
    augment=Augment(),
    skip=0.5,
    expected_accuracy=0.9219,
    expected_spread=0.0015,
)

if __name__ == "__main__":
    recipe.main()
