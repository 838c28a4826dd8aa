"""Makes a plan's variants: one that fits the devices' memory at the bounds, then better ones for other sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ggjit.backends.backend import Backend
from ggjit.backends.device import Device
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import HOST
from ggjit.errors import OutOfMemoryError
from ggjit.graph.dims import Dim, Sizes
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.runtime.allocation import Needs
from ggjit.scheduler import splitting
from ggjit.scheduler.choices import find_choices, operands, report_slow_nodes, settled_homes
from ggjit.scheduler.devices import Fleet, pool
from ggjit.scheduler.layers import Layers, Shares
from ggjit.scheduler.memory import MemoryPlan
from ggjit.scheduler.options import Options
from ggjit.scheduler.placement import Division, Placement, Placer
from ggjit.scheduler.preparation import prepare
from ggjit.scheduler.reasons import record_estimates, record_reason
from ggjit.scheduler.routing import Route
from ggjit.scheduler.variant import Variant

Staging = Mapping[Device, int]
"""The bytes of weights that a split may upload in each call, while the split before it runs."""

_MOST_VARIANTS = 4
_WORTH_A_VARIANT = 0.95  # of the estimate of the best variant so far
_CUTBACKS = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # the least share of its budget that a pool loses at each overflow


class Schedule:
    """It allocates nothing."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self.fleet = fleet = Fleet(options.devices, graph.nodes)
        self.prepared = prepared = prepare(graph, fleet, simplify=options.callback is None)
        self._homes = settled_homes(prepared.nodes, fleet)
        self._choices = find_choices(prepared.nodes, fleet, self._homes)
        report_slow_nodes(self._choices, fleet, options.strict)
        self._bounds = {dim.name: dim.max for dim in graph.dims}
        self._sharers = [d for d in fleet.fast if d.type != "accelerator"] if options.balance else []
        self.backends: dict[Device, Backend] = {}
        self.variants: list[Variant] = []
        self.in_flight = max(1, len(self._sharers))
        """The number of calls that it has memory for."""
        try:
            try:
                self._fit()
            except OutOfMemoryError:
                if self.in_flight == 1:
                    raise
                self.in_flight = 1
                self._fit()
            if self._placer.has_alternatives and not options.balance:
                self._add_variants()
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Closes the backends, when no plan will take them over."""
        for backend in self.backends.values():
            backend.close()

    @property
    def needs(self) -> Needs:
        return Needs([variant._memory for variant in self.variants])

    def _fit(self) -> None:
        """Gives each pool that overflows a share of the layers, and shrinks that until all fits."""
        fleet, budgets = self.fleet, dict[BufferType, int]()
        cutbacks = {memory: list(_CUTBACKS) for memory in fleet.owners}
        overflows: list[tuple[BufferType, int]] = []
        while True:
            shares = self._shares(budgets)
            division = Division(shares, {*budgets}, is_balanced=bool(self._sharers))
            self._placer = Placer(self.prepared, fleet, self._choices, self._homes, division)
            staging = None if shares else {device: fleet.room[pool(device)] // 8 for device in fleet.devices}
            self.variants = [self._variant(self._placer.place(self._bounds), self._bounds, staging)]
            if not (excess := self.needs.excess(fleet.room, self.in_flight)):
                return
            overflows += excess.items()
            if not (self._placer.has_alternatives and len(fleet.owners) > 1 and all(map(cutbacks.get, excess))):
                raise self._out_of_memory(*overflows[0])
            for memory, size in excess.items():
                budget, cutback = budgets.get(memory, fleet.room[memory]), cutbacks[memory].pop(0)
                if memory in budgets or self._sharers:
                    budgets[memory] = budget - max(size, int(budget * cutback))
                else:
                    budgets[memory] = budget - self._offloading_room(fleet.owners[memory])

    def _out_of_memory(self, memory: BufferType, excess: int) -> OutOfMemoryError:
        room, owners = self.fleet.room[memory], self.fleet.owners
        where = "of host memory" if memory is HOST else f"on {owners[memory].name}"
        message = f"the plan needs {room + excess:,} bytes {where} with every Dim at its bound"
        message += f", and there are {room:,}"
        if len(owners) > 1:
            pins = " that its pins allow" * any(node._pin is not None for node in self.prepared.nodes)
            message += f"; no split over the devices{pins} was found to fit"
        return OutOfMemoryError(message)

    def _shares(self, budgets: Mapping[BufferType, int]) -> Shares:
        if not (self._choices and (budgets or self._sharers)):
            return {}
        layers, room = Layers(self._choices, self._bounds, self.in_flight), {**self.fleet.room, **budgets}
        if self._sharers:
            return layers.balanced({device: room[pool(device)] for device in self._sharers})
        owners = sorted((self.fleet.owners[memory] for memory in budgets), key=lambda device: -device.speed)
        return layers.fitted({device: room[pool(device)] for device in owners})

    def _offloading_room(self, device: Device) -> int:
        """Bytes to leave free, so that the weights of one node can come in while another's are used."""
        most, largest, sizes = self.fleet.room[pool(device)] // 4, 0, self._bounds
        for node, choice in self._choices.items():
            size = sum(x.max_bytes for x in operands(node) if isinstance(x, Constant))
            if largest < size <= most and device in choice.devices and device.offload_op(node, sizes):
                elsewhere = [other.estimate(node, sizes) for other in choice.devices if other is not device]
                if device.estimate_copy(size) + device.estimate(node, sizes) < min(elsewhere, default=0):
                    largest = size
        return min(2 * largest, most)

    def _add_variants(self) -> None:
        needs = self.needs
        used = needs.by_pool(self.in_flight)
        separate = [device for device in self.fleet.general if pool(device) is not HOST]
        free = {device: self.fleet.room[pool(device)] - used[pool(device)] for device in separate}
        spare = {device: free[device] + needs.arena_sizes.get(device.buffer_type, 0) for device in separate}
        may_offload = any(self._placer.offloads(device, self._bounds) for device in separate)
        tried = [self.variants[0]._placement.devices]
        for sizes in [*[self._bounds] * may_offload, *_ladder(self._graph.dims)]:
            placement = self._placer.place(sizes, spare)
            if not any(_agree(placement.devices, old) for old in tried):
                tried.append(placement.devices)
                self._add_if_better(placement, sizes, {device: size // 2 for device, size in free.items()})
            if len(self.variants) == _MOST_VARIANTS:
                return

    def _add_if_better(self, placement: Placement, sizes: Sizes, staging: Staging) -> None:
        for attempt in (staging, None):
            variant = self._variant(placement, sizes, attempt)
            together = Needs([each._memory for each in (*self.variants, variant)])
            if not together.excess(self.fleet.room, self.in_flight):
                if variant.estimate < _WORTH_A_VARIANT * min(old._estimate_at(sizes) for old in self.variants):
                    self.variants.append(variant)
                return

    def _variant(self, placement: Placement, sizes: Sizes, staging: Staging | None) -> Variant:
        """With no `staging`, weights are uploaded for one node at a time, and not ahead."""
        devices, options = placement.devices, self._options
        runs = splitting.runs_of(devices, sizes)
        if options.callback:
            runs = [[node] for run in runs for node in run]
        elif any(pool(device) is not HOST for device in self.fleet.devices):
            runs = [piece for run in runs for piece in self._by_uploads(run, devices[run[0]], staging or {})]
        splits = splitting.splits_of(runs, devices, self.prepared.roots)
        for split in splits:
            if split.device not in self.backends:
                self.backends[split.device] = split.device.init_backend(**options.backend_params)
            self.backends[split.device].graph_optimize(split)
            for step in split.steps:
                record_estimates(step, placement, sizes)
                record_reason(step, placement)
        if options.after_step:
            splits = [split._only(step) for split in splits for step in split.steps]
        route = Route(splits, self.prepared, self._placer, self.fleet, sizes, prefetch=staging is not None)
        memory = MemoryPlan(route, options.reuse_memory)
        return Variant(self._graph, self.prepared, placement, splits, route, memory, sizes)

    def _by_uploads(self, run: splitting.Run, device: Device, staging: Staging) -> Iterator[splitting.Run]:
        """Cuts a run into pieces whose weights can be uploaded together."""
        start = total = 0
        for index, node in enumerate(run):
            if (more := self._placer.uploads(device, node)) and total and total + more > staging.get(device, 0):
                yield run[start:index]
                start, total = index, 0
            total += more
        yield run[start:]


def _agree(a: Mapping[Tensor, Device], b: Mapping[Tensor, Device]) -> bool:
    return all(device is b[node] for node, device in a.items())


def _ladder(dims: Sequence[Dim]) -> Iterator[Sizes]:
    """Sizes short of the bounds, from the smallest up by factors of four, with all Dims growing together."""
    size = 1
    while any(size < dim.max for dim in dims):
        yield {dim.name: min(max(size, dim.min), dim.max) for dim in dims}
        size *= 4
