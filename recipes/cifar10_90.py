"""CIFAR-10 to 90% on a CPU."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="sprintnet",
    model_options={"widths": (48, 128, 160)},
    epochs=5,
    batch_size=384,
    learning_rate=0.11,
    hold=0.2,
    augment=Augment(flip=True, shift=1),
    grow=(18 / 32, 18 / 32, 24 / 32, 26 / 32, 26 / 32, 1, 1),
    skip=0.45,
    expected_accuracy=0.9016,
    expected_spread=0.0012,
)

if __name__ == "__main__":
    recipe.main()
