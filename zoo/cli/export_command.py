"""`zoo export`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Context, Option

import zoo
from zoo.cli import options
from zoo.cli.printing import compact, print_json, title
from zoo.console import plain


@options.command(options.reading_data, options.describing)
def export(
    context: Context,
    model: options.Model,
    out: Annotated[str, Argument(metavar="OUT", help="x.tflite, x.onnx, or a folder for a SavedModel.")],
    float16: Annotated[bool, Option("--float16", help="Store the weights in 16 bits, at half the size.")] = False,
    check_data: Annotated[
        str | None, Option(metavar="DATA", help="Check --float16 on these images. Default: the bundled sample.")
    ] = None,
    int8: Annotated[
        str | None, Option(metavar="DATA", help="Quantise, calibrating and measuring on this data.")
    ] = None,
    tolerance: Annotated[float, Option(help="The points of accuracy that int8 may lose.")] = 1.0,
    split: options.Split = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Convert a model for LiteRT, ONNX Runtime or TensorFlow Serving, and check the result."""
    done = zoo.export(**options.arguments(context))
    if as_json:
        print_json({"model": model, **done.as_dict()})
        return
    print(f"Saved {plain(done.path)}: {done.scheme}, {compact(done.bytes)}B, {done.milliseconds:.2f} ms an image")
    if done.float_bytes is not None:
        print(f"In float32: {compact(done.float_bytes)}B, {done.float_milliseconds:.2f} ms an image")
    if done.accuracy is not None and done.float_accuracy is not None:
        lost = 100 * (done.float_accuracy - done.accuracy)
        print(
            f"{title(str(done.metric))} {done.accuracy:.2%} against {done.float_accuracy:.2%} in float32 "
            f"({abs(lost):.2f} points {'gained' if lost < 0 else 'lost'}), "
            f"on {done.examples:,} images of split '{plain(done.split)}'"
        )
    elif done.check_data is not None:
        print(
            f"On {done.examples:,} images from {plain(done.check_data)}, its probabilities differ from "
            f"float32's by up to {done.difference:.1g}. Other images may differ more."
        )
    else:
        print(f"On 5 synthetic images, its probabilities differ from Keras's by up to {done.difference:.1g}.")
