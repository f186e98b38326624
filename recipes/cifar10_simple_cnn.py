"""CIFAR-10 with the textbook convolutional network."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="simple_cnn",
    model_options={"filters": (32, 64, 96), "dense": (192,)},
    epochs=2,
    batch_size=256,
    learning_rate=0.065,
    adam_rate=0.008,
    muon_dense=True,
    hold=0.3,
    augment=Augment(flip=True),
    skip=0.45,
    expected_accuracy=0.8141,
    expected_spread=0.0025,
)

if __name__ == "__main__":
    recipe.main()
