"""Fashion-MNIST with a wide network, for a GPU. It is not measured."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="fashion_mnist",
    model="sprintnet",
    model_options={"widths": (128, 256, 384), "depths": 3, "activation": "gelu"},
    epochs=40,
    batch_size=1000,
    learning_rate=0.15,
    label_smoothing=0.2,
    augment=Augment(flip=True, shift=2, cutout=10),
    tta=True,
)

if __name__ == "__main__":
    recipe.main()
