"""The public names, their parameters and the command's flags are those in interface.txt.

A released line may gain optional parameters, and must otherwise stay. To record an addition:

    python -m tests.test_interface > tests/interface.txt
"""

import inspect
from pathlib import Path

import typer

import ggjit
import ggjit.models
import ggjit.testing
from ggjit.cli.app import app


def parameters(function):
    """Without their annotations, which promise nothing to a running program."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default)
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def lines():
    for module in (ggjit, ggjit.models, ggjit.testing):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value) or name in ("Dim", "Graph", "SimulatedDevice"):
                yield path + parameters(value)
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
            else:
                yield path
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield " ".join(["$ ggjit", name, *(flag for each in command.params for flag in each.opts)])


def test_the_interface_is_the_recorded_one():
    assert list(lines()) == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*lines(), sep="\n")
