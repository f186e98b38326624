"""CIFAR-10 with a narrow MobileNet."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="cifar10",
    model="mobilenet_v1",
    model_options={"width": 0.375, "output_stride": 8},
    epochs=7,
    batch_size=256,
    learning_rate=0.08,
    adam_rate=0.03,
    hold=0.15,
    augment=Augment(flip=True, shift=1),
    grow=(0.5, 0.5, 0.5, 0.75, 0.75, 1),
    skip=0.45,
    expected_accuracy=0.8874,
    expected_spread=0.0018,
)

if __name__ == "__main__":
    recipe.main()
