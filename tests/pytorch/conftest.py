import pytest


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield torch


@pytest.fixture
def plans():
    return []


@pytest.fixture
def compiled(torch, plans):
    """`torch.compile` with our backend, which appends each plan that it makes to `plans`."""

    def compiled(function, dynamic=None, fullgraph=True, **options):
        options = {"on_plan": plans.append, **options}
        return torch.compile(function, backend="ggjit", dynamic=dynamic, fullgraph=fullgraph, options=options)

    return compiled
