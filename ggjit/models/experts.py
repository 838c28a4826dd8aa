"""A feed-forward layer in which a router sends each token to a few of many experts."""

import ggjit as gg
from ggjit.models.checkpoint import Checkpoint


def mixture(checkpoint: Checkpoint, layer: int, x: gg.Tensor, hidden_width: int, normalised: bool = True) -> gg.Tensor:
    """Each expert is a SwiGLU. If `normalised`, the shares of a token's experts add up to 1."""
    count, used, width = checkpoint.size("expert_count"), checkpoint.size("expert_used_count"), int(x.shape[-1])
    if used > count:
        raise checkpoint.settings.error(f"{checkpoint.key('expert_used_count')} is {used}, of only {count} experts")
    scores = gg.linear(x, checkpoint.floats(f"blk.{layer}.ffn_gate_inp.weight", count, width))
    shares, chosen = gg.top_k(scores if normalised else gg.softmax(scores), used)
    shares = gg.softmax(shares) if normalised else shares

    def stacked(name: str, rows: int, columns: int) -> gg.Tensor:
        return checkpoint.experts(f"blk.{layer}.ffn_{name}_exps.weight", count, rows, columns)

    if checkpoint.has(f"blk.{layer}.ffn_gate_up_exps.weight"):
        both = stacked("gate_up", 2 * hidden_width, width)
        gate, up = both[:, :hidden_width], both[:, hidden_width:]
    else:
        gate, up = stacked("gate", hidden_width, width), stacked("up", hidden_width, width)
    rows = x[:, None]
    hidden = gg.silu(gg.expert_linear(rows, gate, chosen)) * gg.expert_linear(rows, up, chosen)
    return gg.sum(gg.expert_linear(hidden, stacked("down", width, hidden_width), chosen) * shares[..., None], axis=1)
