"""`mxtrain layers`: every internal output with its shape, parameters and FLOPs."""

import argparse
import dataclasses

from .arguments import add_backend, add_checkpoint, add_json, add_network, print_json, shapes_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_network(parser)
    add_backend(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from symbols.graph.layers import format_layers, totals
    from trainer.inference.layers import list_layers

    layers = list_layers(
        args.checkpoint, epoch=args.epoch, symbol=args.symbol, shape=shapes_of(args), backend=args.backend
    )
    if args.json:
        print_json({"layers": [dataclasses.asdict(layer) for layer in layers], "totals": totals(layers)})
    else:
        print(format_layers(layers))
    return 0
