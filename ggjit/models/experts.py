"""A feed-forward layer in which a router sends each token to a few of many experts."""

from collections.abc import Callable

import ggjit as gg
from ggjit.models.checkpoint import Checkpoint


def route(checkpoint: Checkpoint, layer: int, x: gg.Tensor, normalised: bool = True) -> tuple[gg.Tensor, gg.Tensor]:
    """The share and the number of each token's experts. If `normalised`, a token's shares add up to 1."""
    count, used = checkpoint.size("expert_count"), checkpoint.size("expert_used_count")
    if used > count:
        raise checkpoint.settings.error(f"{checkpoint.key('expert_used_count')} is {used}, of only {count} experts")
    name = f"blk.{layer}.ffn_gate_inp"
    bias = checkpoint.floats(f"{name}.bias", count) if checkpoint.has(f"{name}.bias") else None
    scores = gg.linear(x, checkpoint.floats(f"{name}.weight", count, int(x.shape[-1])), bias)
    shares, chosen = gg.top_k(scores if normalised else gg.softmax(scores), used)
    return gg.softmax(shares) if normalised else shares, chosen


def mixture(
    checkpoint: Checkpoint,
    layer: int,
    x: gg.Tensor,
    routes: tuple[gg.Tensor, gg.Tensor],
    hidden_width: int,
    activation: Callable[[gg.Tensor], gg.Tensor] = gg.silu,
) -> gg.Tensor:
    """Each expert is a gated feed-forward layer."""
    (shares, chosen), width, rows = routes, int(x.shape[-1]), x[:, None]

    def stacked(name: str, rows: int, columns: int) -> gg.Tensor:
        return checkpoint.experts(f"blk.{layer}.ffn_{name}_exps.weight", checkpoint.size("expert_count"), rows, columns)

    if checkpoint.has(f"blk.{layer}.ffn_gate_up_exps.weight"):
        both = stacked("gate_up", 2 * hidden_width, width)
        gate, up = both[:, :hidden_width], both[:, hidden_width:]
    else:
        gate, up = stacked("gate", hidden_width, width), stacked("up", hidden_width, width)
    hidden = activation(gg.expert_linear(rows, gate, chosen)) * gg.expert_linear(rows, up, chosen)
    return gg.sum(gg.expert_linear(hidden, stacked("down", width, hidden_width), chosen) * shares[..., None], axis=1)
