"""Write one HTML page about a run, or about several."""

import argparse
import logging
from pathlib import Path

from mxbase.errors import InputError
from mxbase.files import user_path
from mxbase.output_files import writing

from .compare import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--out", type=user_path, default=Path("report.html"), metavar="FILE", help="the page (default: report.html)"
    )


def run(args: argparse.Namespace) -> int:
    if args.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {args.out}: the report is a web page; end its name in .html")
    from trainer.experiments.comparison import compare
    from trainer.experiments.report import as_html
    from trainer.experiments.runs import read_runs

    comparison = compare(read_runs(args.runs), args.metric)
    with writing(args.out) as temporary:
        temporary.write_text(as_html(comparison), encoding="utf-8", errors="replace")
    for warning in comparison.warnings:
        logging.getLogger("mxtrain").warning(warning)
    print(f"Wrote {args.out}")
    return 0
