"""Compiles a subgraph into launches that work in the memory of the graph round it: a branch, or a turn of a loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence

from ggjit.backends.cpu.backend import cpu_steps
from ggjit.backends.split import Step
from ggjit.buffers.arena import ArenaBlock, plan_arena
from ggjit.buffers.host import HOST
from ggjit.graph import rewrites
from ggjit.graph.bodies import TensorFunction, parameter
from ggjit.graph.building import with_inputs
from ggjit.graph.dims import product, same, upper
from ggjit.graph.donation import arranged
from ggjit.graph.graph import computed
from ggjit.graph.leaves import Constant
from ggjit.graph.node import TensorType
from ggjit.graph.ops import views
from ggjit.graph.tensor import Tensor
from ggjit.kernels import registry
from ggjit.kernels.cpu.launch import Launch, Target
from ggjit.kernels.cpu.loops import generator
from ggjit.kernels.cpu.ops.loops import launches_of
from ggjit.kernels.temporary import temporary
from ggjit.loops.assemble import copying


def decomposed(roots: Sequence[Tensor], target: Target) -> list[Tensor]:
    return rewrites.decompose(roots, lambda node: bool(registry.supports(node, "cpu", target)))


def _moved(launch: Launch, place: Callable[[Tensor], tuple[Tensor, int]]) -> Launch:
    """The same launch on other memory. `place` gives the tensor that holds each base, and the offset in it."""
    moved = copy.copy(launch)
    places = [place(x.base) for x in launch.tensors]
    moved.tensors = [tensor for tensor, _ in places]
    moved.offsets = [own + offset for own, (_, offset) in zip(launch.offsets, places, strict=True)]
    moved.writes, moved.reads = ([place(x.base)[0] for x in each] for each in (launch.writes, launch.reads))
    moved.overwrites, moved.covers = (), ()
    return moved


class Block:
    """The launches that compute `function(*operands)` into some targets, which may be among the operands.

    The function sees a constant itself, which can then be packed, and an input in place of any other tensor.
    """

    def __init__(
        self, function: TensorFunction, operands: Sequence[Tensor], targets: Sequence[Tensor], target: Target
    ) -> None:
        self.targets = targets
        self._stand_ins: dict[Tensor, Tensor] = {}
        results = function(*map(self._standing_in, operands))
        pairs = zip(map(self._standing_in, targets), results, strict=True)
        wanted = {own: result for own, result in pairs if result is not own and own.max_bytes}
        roots, nodes = _rewritten([*wanted.values()], [own.attrs["name"] for own in wanted], target)
        viewed = {x.base for node in computed(nodes) for x in node.inputs if x.is_view and not x.base.is_leaf}
        nodes = [node for node in nodes if not (node.is_leaf or node.is_view)]
        steps = cpu_steps(nodes, [*roots, *viewed], target, True, viewed - {*roots})
        shared = _in_place(steps, dict(zip(wanted, roots, strict=True)))
        copies = [launches_of(copying(own, x)) for own, x in zip(wanted, roots, strict=True) if x not in shared]
        self._places = {own: real for real, own in self._stand_ins.items()}
        self._places |= {home: self._places[own] for home, own in shared.items()}
        self.temporaries: set[Tensor] = set()
        """The tensors that hold nothing from one run of the block to the next."""
        self.steps = [self._placed(work) for work in (*(step.work for step in steps), *copies)]
        """The launches of each step."""
        self.flops: int = sum(upper(node.flops) for node in computed(nodes))

    def _standing_in(self, x: Tensor) -> Tensor:
        if x.is_view:
            return with_inputs(x, [self._standing_in(x.inputs[0])])
        if x not in self._stand_ins and not isinstance(x, Constant):
            self._stand_ins[x] = parameter(TensorType(x.shape, x.dtype), str(len(self._stand_ins)))
        return self._stand_ins.get(x, x)

    def _place(self, base: Tensor) -> tuple[Tensor, int]:
        if base.home not in self._places and not isinstance(base.home, Constant):
            self._places[base.home] = temporary(base.shape, base.dtype)
            self.temporaries.add(self._places[base.home])
        return self._places.get(base.home, base.home), 0

    def _placed(self, work: Sequence[Launch]) -> list[Launch]:
        """An update that is in place needs no copy. Launches that a jump goes over keep their number."""
        moved, has_jumps = [_moved(x, self._place) for x in work if x.is_needed], any(x.jump for x in work)
        return [x for x in moved if has_jumps or x.generator is not generator.copy or x.writes[0] is not x.reads[0]]


def _rewritten(results: list[Tensor], donated: Sequence[str], target: Target) -> tuple[list[Tensor], list[Tensor]]:
    """The results, each in memory of its own, and their nodes in order."""
    roots = decomposed(rewrites.simplify(results, registry.is_claimed) if target.packs else results, target)
    for number, root in enumerate(roots):
        if root.is_leaf or root.is_view or any(root is other for other in roots[:number]):
            roots[number] = views.copy(root)
    return arranged(roots, donated)


def _in_place(steps: Sequence[Step], results: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """Finds the tensors that can be computed in a target's memory, as nothing needs its old values by then.

    `results` has the result for each target. From that it goes back through the tensors that each may overwrite.
    """
    last = {x.home: time for time, step in enumerate(steps) for x in step.inputs}
    made = {x.home: time for time, step in enumerate(steps) for x in step.outputs}
    shared: dict[Tensor, Tensor] = {}
    taken = {*results.values()}
    for target, result in results.items():
        x: Tensor | None = result
        while x is not None and x in made:
            step = steps[made[x]]
            donors = {*step.overwrites} if x in {step.nodes[-1], *step.written_together} else set()
            if last.get(target, -1) >= made[x] + (target in donors):
                break
            shared[x] = target
            taken.add(x)
            dying = (each for each in step.overwrites if each in donors - taken and last.get(each) == made[x])
            x = next(
                (each for each in dying if each in made and same(product(each.shape), product(target.shape))), None
            )
    return shared


def in_one_arena(block: Block) -> list[Launch]:
    """A block's launches, with its temporaries in one tensor, where those that are not live together share bytes."""
    uses: dict[Tensor, list[int]] = {}
    for time, step in enumerate(block.steps):
        for x in (x for launch in step for x in launch.tensors if x in block.temporaries):
            uses.setdefault(x, []).append(time)
    offsets, size = plan_arena([ArenaBlock(x.max_bytes, at[0], at[-1]) for x, at in uses.items()], HOST.alignment)
    arena = temporary((max(size, 1),))
    places = {x: (arena, offset) for x, offset in zip(uses, offsets, strict=True)}
    return [_moved(launch, lambda x: places.get(x, (x, 0))) for step in block.steps for launch in step]
