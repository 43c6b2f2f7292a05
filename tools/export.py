"""`mxtrain export`: a checkpoint as a checked ONNX file."""

import argparse

from mxbase.text_table import printable

from .arguments import add_checkpoint, add_network, shapes_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="written only if it passes the check")
    parser.add_argument(
        "--output", action="append", default=[], metavar="GLOB", help="export these layers, not the final outputs"
    )
    add_network(parser)


def run(args: argparse.Namespace) -> int:
    from trainer.export.onnx_export import export_onnx

    report = export_onnx(
        args.checkpoint, args.out, epoch=args.epoch, symbol=args.symbol, shape=shapes_of(args), output=args.output
    )
    for side in ("input", "output"):
        for name, shape in report[f"{side}s"].items():
            print(f"{side:<7}{printable(name)}  {' x '.join(map(str, shape))}")
    print(f"wrote {args.out}; onnxruntime agrees with MXNet within {report['max_difference']:.1e}")
    return 0
