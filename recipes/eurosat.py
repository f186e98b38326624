"""Ten kinds of land in satellite pictures."""

from zoo import Augment, Recipe

recipe = Recipe(
    data="eurosat",
    model="sprintnet",
    model_options={"widths": (32, 64, 128), "patch_size": 3, "patch_stride": 2, "pooling": "average"},
    epochs=11,
    batch_size=128,
    learning_rate=0.07,
    augment=Augment(flip=True, vertical_flip=True, quarter_turns=True),
    skip=0.4,
    expected_accuracy=0.977,
    expected_spread=0.0011,
)

if __name__ == "__main__":
    recipe.main()
