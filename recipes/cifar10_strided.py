"""CIFAR-10 with strides in place of pools."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="strided_cnn",
    model_options={"filters": (32, 64, 96), "dense": (192,)},
    epochs=3,
    batch_size=256,
    learning_rate=0.065,
    adam_rate=0.008,
    muon_dense=True,
    hold=0.3,
    augment=Augment(flip=True),
    skip=0.45,
    expected_accuracy=0.7863,
    expected_spread=0.0064,
)

if __name__ == "__main__":
    recipe.main()
