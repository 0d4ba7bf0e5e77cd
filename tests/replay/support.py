"""Compares ways of running one function."""

import sys

import torch
from torch.utils._pytree import tree_map_only

from tarry import config
from tarry._compile import compile_graph


class Backend:
    """Tarry's back end, which also notes the form that each graph takes."""

    def __init__(self):
        self.forms = []

    def __call__(self, graph, examples):
        config.log_cuts, logged = 1, config.log_cuts  # a failing test then shows the reason
        function = compile_graph(graph, examples)
        config.log_cuts = logged
        self.forms.append(
            "Python" if function == graph.forward else type(function.func.__self__).__name__
        )
        return function


def to(device, values):
    def move(x):
        return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, move, values)


def assert_same(got, wanted, **tolerances):
    torch.testing.assert_close(to("cpu", got), to("cpu", wanted), **tolerances)


def python_calls(function):
    """How many calls, of Python's functions and of C's, Python makes while it runs the function."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")
