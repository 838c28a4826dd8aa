"""Records a loop as a kernel, or as the prologue of a tuned kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ggjit.kernels.gpu import int64
from ggjit.kernels.gpu.ir import I32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.loops.order import TILE, Order, turned_load
from ggjit.kernels.gpu.loops.scope import ScalarVariable, ThreadScope
from ggjit.kernels.gpu.sweeps import RUN, TeamMember, Teams, swept
from ggjit.kernels.gpu.tuning import BLOCK
from ggjit.kernels.gpu.values import Index, Value, alignment
from ggjit.kernels.gpu.views import View, register_type
from ggjit.kernels.parts import Part
from ggjit.loops.ends import Prologue
from ggjit.loops.expressions import Axis, Expression
from ggjit.loops.ir import Loop, Reduce, Scan, Store, most_turns, volume, walk
from ggjit.loops.legalize import legalize
from ggjit.loops.passes import Pass, passes
from ggjit.loops.verify import verify


def _at(scope: ThreadScope, axes: Sequence[Axis], position: Index) -> ThreadScope:
    index = scope.k.unravel(position, [axis.size for axis in axes])
    return scope.inside(dict(zip(axes, index, strict=True)), axes)


def _run_at(
    scope: ThreadScope, axes: Sequence[Axis], start: Index, width: int, roots: Sequence[Expression]
) -> list[ThreadScope]:
    """The scopes of some neighbouring elements, from the one that comes `start`th."""
    first = _at(scope, axes, start)
    if width == 1:
        return [first]
    return list(first.neighbours(axes[-1], first[axes[-1]].known(multiple_of=width), width, roots))


def _store(run: Sequence[ThreadScope], stores: Sequence[Store], when: Value | bool = True) -> None:
    """Every load comes before any store, as a result may take an operand's memory."""
    values = [[scope[store.value] for scope in run] for store in stores]
    for index in (index for store in stores for index in store.target.operands):
        run[0][index]
    with run[0].k.when(when):
        for store, each in zip(stores, values, strict=True):
            run[0].store(store.target, each)


def _tiles(scope: ThreadScope, loop: Loop, order: Order) -> None:
    k, (*outer, down, across) = scope.k, order.axes
    turned = turned_load(loop, order.turned, across)
    assert turned
    scope, load = _at(scope, outer, k.group[0]), turned[0]
    tile, pitch = k.shared(U32, TILE * (TILE + 1)), TILE + 1  # an odd pitch spreads a column over the banks

    def elements(by_rows: bool) -> Iterator[tuple[ThreadScope, Value]]:
        for place in k.range(k.thread, TILE * TILE, k.threads):
            row, column = divmod(place, TILE)[:: 1 if by_rows else -1]
            index = {down: k.group[1] * TILE + row, across: k.group[2] * TILE + column}
            with k.when((index[down] < k.size(down.size)) & (index[across] < k.size(across.size))):
                yield scope.inside(index, index), row * pitch + column

    for inner, cell in elements(by_rows=False):
        tile[cell] = inner[load].bitcast(U32)
    k.barrier()
    for inner, cell in elements(by_rows=True):
        inner.values[load] = tile[cell].bitcast(register_type(load.dtype))
        _store([inner], loop.stores)


def _pass(scope: ThreadScope, team: TeamMember, teams: Teams, each: Pass, may_store: Value | bool) -> None:
    """The threads of a team take turns along a row. Each sums in blocks, and then they combine their totals."""
    k = scope.k
    if not each.axes:
        with k.when(may_store):
            _store([scope.inside({})], each.stores, team.lane == 0)
        return
    scope.hoist(each.roots, each.axes)
    scans = [node for node in walk(each.roots) if isinstance(node, Scan)]
    count = scope.count(each.axes, each.stop)
    last = count if len(each.axes) == 1 else k.size(each.axes[-1].size)
    width = RUN if teams.stride == 1 and alignment(last) >= RUN and not scans else 1
    combining: list[Reduce | Scan] = [*each.reductions, *scans]
    step, starts = teams.span * width, {node: node.neutral for node in combining}
    totals = {node: ScalarVariable(k, scope[start]) for node, start in starts.items()}
    block = BLOCK * teams.span if totals and most_turns(each.axes) > BLOCK * teams.span else 0
    for first in k.range(0, count, block) if block else [k.index(0)]:
        parts = {node: ScalarVariable(k, scope[start]) for node, start in starts.items()} if block or scans else totals
        scope.running = {node: (totals[node], parts[node]) for node in scans}
        for start in k.range(first + team.lane * width, (first + block).at_most(count) if block else count, step):
            run = _run_at(scope, each.axes, start, width, each.roots)
            for node in each.reductions:
                for inner in run:
                    parts[node].value = scope.combined(node, parts[node].value, inner[node.body])
            _store(run, each.stores, may_store)
        for summed, total in totals.items() if parts is not totals else ():
            total.value = scope.combined(summed, total.value, parts[summed].value)
    for node in each.reductions:

        def combine(a: list[Value], b: list[Value], node: Reduce = node) -> list[Value]:
            return int64.words(scope.combined(node, int64.from_words(a), int64.from_words(b)))

        scope.values[node] = int64.from_words(team.combined(int64.words(totals[node].value), combine))


def _is_unopposed(scope: ThreadScope, team: TeamMember, teams: Teams, store: Store) -> Value:
    """Whether a team may scatter: no index is bad, here or in an earlier kernel, and no later one equals its own."""
    k, (position,), axes = scope.k, store.scattered, sorted(store.ordered, key=repr)
    own, vetoes = scope[position], k.variable(I32, (k.has_failed() | scope.is_bad).to(I32))
    for axis in axes:
        for other in k.range(team.lane, k.size(axis.size), teams.span):
            inner = scope.inside({axis: other}, [axis])
            is_repeated = (other > scope[axis]) & (inner[position] == own)
            vetoes.value |= (inner.is_bad | is_repeated).to(I32)
    return team.combined([vetoes.value], lambda a, b: [a[0] | b[0]])[0] == 0


def loop(k: KernelBuilder, outs: Sequence[View], part: Part, order: Order, operands: Sequence[View]) -> None:
    legal = verify(legalize(part.loop, ThreadScope.math), legal=True)
    scope = ThreadScope(k, dict(enumerate((*outs, *operands))))
    if order.turned is not None:
        _tiles(scope, legal, order)
    elif order.teams is None:
        _store(
            _run_at(scope, order.axes, swept(k, volume(order.axes), order.width), order.width, legal.roots),
            legal.stores,
        )
    else:
        team = TeamMember(k, order.teams)
        scope, may_store = _at(scope, order.axes, team.row), team.is_real
        if legal.stores[0].scattered:
            is_unopposed = _is_unopposed(scope, team, order.teams, legal.stores[0])
            may_store = is_unopposed if may_store is True else is_unopposed & may_store
        for each in passes(legal, frozenset(order.axes)):
            _pass(scope, team, order.teams, each, may_store)


def row_of(k: KernelBuilder, prologue: Prologue, operands: Sequence[View]) -> Callable[[Value, int], list[Value]]:
    """Records what a prologue does once for the workgroup's row. The function that it returns gives a run of values."""
    teams = Teams(volume(prologue.rows), prologue.column.size, k.threads, RUN, 1, k.threads)
    team = TeamMember(k, teams)
    *reductions, last = passes(legalize(prologue.loop, ThreadScope.math), frozenset(prologue.rows))
    scope, value = _at(ThreadScope(k, dict(enumerate(operands, 1))), prologue.rows, team.row), last.stores[0].value
    for each in reductions:
        _pass(scope, team, teams, each, False)
    scope.hoist([value], [prologue.column])
    return lambda start, count: [x[value] for x in scope.inside({}).neighbours(prologue.column, start, count, [])]
