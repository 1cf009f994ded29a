"""Runs source text through the front end and the tensor interpreter, with nothing between them."""

import numpy as np

from tdsl.dtypes import as_type
from tdsl.frontend import entry, namespaces, sources
from tdsl.frontend.interface import NumberArgument, NumberFeed, TensorArgument
from tdsl.lowering.interp.tensors import run_program


def describe(value, dtype=None):
    if isinstance(value, tuple):
        return tuple(describe(item) if isinstance(item, np.ndarray) else item for item in value)
    if isinstance(value, np.ndarray):
        return TensorArgument(dtype or as_type(value.dtype), value.shape)
    return NumberArgument(value) if isinstance(value, int | float) else value


def elaborate(text, *values, name="f", target="interp"):
    module = namespaces.load(sources.from_text(text))
    parameters = entry.signature(module, name).parameters
    examples = {p.name: describe(value, p.dtype) for p, value in zip(parameters, values)}
    return *entry.elaborate(module, name, examples, target), {p.name: value for p, value in zip(parameters, values)}


def execute(program, calling, arguments):
    numbers, arrays = iter(calling.numbers(arguments)), []
    for feed in calling.feeds:
        if isinstance(feed, NumberFeed):
            arrays.append(np.array(next(numbers), feed.dtype.numpy))
        else:
            value = arguments[feed.argument]
            for position in feed.path:
                value = value[position]
            arrays.append(value)
    results = run_program(program, arrays)
    return tuple(results) if calling.returns_tuple else results[0]


def run(text, *values, name="f"):
    return execute(*elaborate(text, *values, name=name))
