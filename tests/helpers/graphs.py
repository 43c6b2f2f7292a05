"""Between our graphs and stock MXNet's Symbols, which are their oracle."""

from symbols.graph import Graph
from symbols.registry import MODELS
from tests.helpers.frameworks import mx


def as_graph(symbol):
    return Graph.from_json(symbol.tojson())


def as_symbol(graph):
    return mx.sym.load_json(graph.to_json())


def built_in(name, task, **options):
    return MODELS[name].build(MODELS[name].options_type(**options), task).graph
