"""How an experiment makes itself known to `lerbf reproduce`.

Any module in this folder may declare some:

    @experiment("ler-convergence")
    def convergence(quick: bool) -> Result:
        '''Error rate against training symbols.'''
        figure, axes = new_figure()
        ...
        return Result(figure, {"symbols": symbols, "ler": rates})

That writes ler-convergence.png and ler-convergence.csv. The docstring's first line is listed by
`lerbf reproduce --help`. `quick` asks for fewer runs. An experiment is seeded, and uses one core:
several run side by side.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from lerbf.cli import experiments
from lerbf.cli.support.output import Columns, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Result", "experiment", "find_experiments", "new_figure"]


class Result(NamedTuple):
    """A picture, and its numbers as named columns, which may differ in length."""

    figure: Figure
    numbers: Columns


Experiment = Callable[[bool], Result]

_declared: dict[str, Experiment] = {}


def experiment(name: str) -> Callable[[Experiment], Experiment]:
    def declare(function: Experiment) -> Experiment:
        _declared[name] = function
        return function

    return declare


def find_experiments() -> dict[str, Experiment]:
    for module in pkgutil.iter_modules(experiments.__path__):
        import_module(f"{experiments.__name__}.{module.name}")
    return _declared
