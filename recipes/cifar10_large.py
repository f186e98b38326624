"""CIFAR-10 with the network of airbench94, for a GPU. It has been measured on a CPU alone."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="sprintnet",
    model_options={"widths": (64, 256, 256), "activation": "gelu"},
    epochs=10,
    batch_size=2000,
    learning_rate=0.24,
    label_smoothing=0.2,
    augment=Augment(flip=True, shift=2),
    tta=True,
)

if __name__ == "__main__":
    recipe.main()
