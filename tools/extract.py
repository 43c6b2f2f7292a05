"""`mxtrain extract`: any layers' outputs for any inputs, in one `.npz`."""

import argparse

from mxbase.text_table import format_table, shape_text

from .arguments import add_checkpoint, add_inference, add_inputs, inference_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_inputs(parser)
    parser.add_argument(
        "--layers", action="extend", nargs="+", default=[], metavar="GLOB", help="as `mxtrain layers` names them"
    )
    parser.add_argument("--out", required=True, metavar="FILE.npz", help="also gets the final outputs and `ids`")
    parser.add_argument("--feature-maps", metavar="DIR", help="also draw each layer's channels, as DIR/LAYER/INPUT.png")
    add_inference(parser)


def run(args: argparse.Namespace) -> int:
    from trainer.inference.extraction import extract

    options = {"epoch": args.epoch, "feature_maps": args.feature_maps, **inference_options(args)}
    shapes = extract(args.checkpoint, args.inputs, args.layers, args.out, **options)
    print(format_table(("array", "shape"), [(name, shape_text(shape)) for name, shape in shapes.items()], left=2))
    print(f"wrote {args.out}")
    return 0
