"""CIFAR-10 with the textbook network and batch norm."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="simple_cnn_batchnorm",
    model_options={"filters": (32, 64, 96), "dense": (192,)},
    epochs=4,
    batch_size=256,
    learning_rate=0.065,
    muon_dense=True,
    hold=0.2,
    augment=Augment(flip=True),
    skip=0.45,
    expected_accuracy=0.8515,
    expected_spread=0.0024,
)

if __name__ == "__main__":
    recipe.main()
