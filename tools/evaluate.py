"""`mxtrain evaluate`: a checkpoint's metrics on labelled data."""

import argparse
import math

from mxbase.text_table import format_table

from .arguments import add_checkpoint, add_inference, add_json, inference_options, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .lst, .rec or .npz, or a folder with a subfolder for each class (default: the run's validation data)",
    )
    parser.add_argument(
        "--metrics", action="extend", nargs="+", default=[], metavar="NAME", help="as in a config (default: the run's)"
    )
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="for --metrics top_k_accuracy (default: 5)")
    parser.add_argument("--class-names", metavar="FILE", help="one name a line (default: the run's)")
    parser.add_argument(
        "--ignore-label", type=int, metavar="N", help="a label that does not count (default: the run's)"
    )
    parser.add_argument("--output", metavar="LAYER", help="the output to score (default: each loss head)")
    add_json(parser)
    add_inference(parser)


def run(args: argparse.Namespace) -> int:
    from trainer.inference.evaluation import evaluate

    choices = {
        name: getattr(args, name) for name in ("epoch", "metrics", "top_k", "class_names", "ignore_label", "output")
    }
    results = evaluate(args.checkpoint, args.inputs, **choices, **inference_options(args))
    if args.json:
        print_json({name: value if math.isfinite(value) else None for name, value in results.items()})
    else:
        rows = [(name, f"{value:,}" if name == "samples" else f"{value:.6g}") for name, value in results.items()]
        print(format_table(("metric", "value"), rows, left=2))
    return 0
