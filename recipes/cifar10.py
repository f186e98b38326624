"""CIFAR-10 in a minute or two on a CPU."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="sprintnet",
    model_options={"widths": (32, 64, 128)},
    epochs=5,
    batch_size=384,
    learning_rate=0.13,
    hold=0.35,
    augment=Augment(flip=True),
    grow=(18 / 32, 18 / 32, 24 / 32, 26 / 32, 1),
    skip=0.5,
    expected_accuracy=0.8774,
    expected_spread=0.0033,
)

if __name__ == "__main__":
    recipe.main()
