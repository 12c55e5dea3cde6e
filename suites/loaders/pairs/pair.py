"""The cases of one candidate for one task."""

import contextlib
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

from torch import nn

from farm import Call, Case, Depth, Group, Unjudgeable
from farm.authoring import autotune_configs
from farm.model.verification import Plan, PlannedCase
from farm.model.wording import listed

from ...generate import autotune
from ...generate.sweep import TARGET, SweepPoint
from .candidate import Candidate
from .example import STATE, Extents
from .modules import state_of
from .points import Points
from .task import EXAMPLE, TRAINING, TaskCalls, Weights
from .weights import ClosedOverWeights, Sharing, match_state

_WEIGHTS_SHOWN = 3


class Pair:
    def __init__(self, task: TaskCalls, candidate: Candidate, group: Group, device: str = "cpu") -> None:
        self.candidate = candidate
        #: Whether calls get an `origin`. Making one may mean pickling the candidate, so it waits for a failure.
        self.for_scripts = False
        self._task, self._group, self._device = task, group, device
        self._space = task.space
        if self._space.prober.training is False and not candidate.is_module:
            raise Unjudgeable(
                "the reference has random layers, and a function has no eval mode. Give a module, or reference.eval()"
            )
        for name, other in candidate.scope.equal_sizes.items():
            self._space = self._space.with_equal(name, other)
        self._points = Points(self._space, candidate.scope, task.dtype, task.spec.gradient)
        self._listed: dict[Depth, dict[str, tuple[Depth, SweepPoint]]] = {}
        extents = self._space.extents(self._points.plain)
        reference = self._space.prober.instance(extents)
        self._sharing: Sharing | None = None
        self._closed_over: ClosedOverWeights | None = None
        if isinstance(reference, nn.Module) and candidate.is_module:
            self._sharing = sharing = self._match_state(reference, extents)
            self._weights = Weights(True, sharing.redrawn, sharing.unmatched, bool(sharing.kept))
            return
        # No function can hold the weights of a module that the farm constructs.
        if not isinstance(task.reference, type):
            self._closed_over = ClosedOverWeights(reference, candidate.code)
        self._weights = Weights(redrawn=frozenset(self._closed_over.redrawn if self._closed_over else ()))

    def _match_state(self, reference: nn.Module, extents: Extents) -> Sharing:
        try:
            instance = self.candidate.instance(extents)
        except Exception:  # noqa: BLE001  (the first case meets the constructor's error again, and reports it)
            instance = reference
        return match_state(reference, instance)

    @contextlib.contextmanager
    def borrowed(self, seed: int) -> Iterator[None]:
        """The cases of a caller's own code run inside this. Afterwards, that code is as it was."""
        with self._closed_over.redrawing(seed) if self._closed_over else contextlib.nullcontext():
            try:
                yield
            finally:
                self.candidate.forget_calls()

    def _points_up_to(self, depth: Depth) -> dict[str, tuple[Depth, SweepPoint]]:
        if depth not in self._listed:
            found = self._listed[depth] = self._points.up_to(depth)
            if first := self._points.example_depth(depth):
                found["example"] = first, SweepPoint({x.name: x.example for x in self._space.sizes}, variant=EXAMPLE)
            if self._space.prober.training is False:
                found["training"] = "quick", SweepPoint(self._points.plain, variant=TRAINING)
        return self._listed[depth]

    def plan(self, depth: Depth) -> Plan:
        points = self._points_up_to(depth)
        firsts = {point.variant: name for name, (_, point) in reversed(points.items())}
        configs = autotune_configs(
            lambda: [self._call(firsts[x], points[firsts[x]][1], 0) for x in ("sweep", "gradient") if x in firsts]
        )
        cases = (
            PlannedCase(case, point.sizes, self._differences(point, case, configs[:1]))
            for name, (first, point) in points.items()
            for case in autotune.in_each_config(self._case(name, first, point), first, depth, configs)
        )
        limits = tuple(self._limits("example" in points))
        return Plan(tuple(cases), tuple(self._signature()), limits, self._task.spec.gradient)

    def _case(self, name: str, first: Depth, point: SweepPoint) -> Case:
        example, extents, group = self._task.example, self._space.extents(point.sizes), self._group
        shapes = [example.shape(key, extents) for key in example.tensors]
        return Case(
            group.case_id(name),
            group.suite,
            group.op,
            group.dtype,
            variant=point.variant,
            layout=point.layout[1] if point.layout else "contiguous",
            values=point.values,
            rank=max(map(len, shapes)),
            size=max(map(math.prod, shapes)),
            recipe=(first,),
            form=zlib.crc32(name.partition("+values=")[0].encode()) + 1,
        )

    def _differences(self, point: SweepPoint, case: Case, first_config: list[str]) -> dict[str, str]:
        plain = self._points.plain
        config = {} if first_config in ([], [case.args]) else {"the configuration": case.args}
        if point.variant == EXAMPLE:
            return {"the input": "the example"} | config
        found = {name: f"{n:,}" for name, n in point.sizes.items() if n != plain[name]}
        # The other sizes only made room for a long one, and spikes only make its every part count.
        found = {name: text for name, text in found.items() if point.sizes[name] > plain[name]} or found
        found |= {} if point.values in ("uniform", "spikes") else {"values": point.values}
        found |= {} if point.variant == "sweep" else {"variant": point.variant}
        if point.layout:
            found["the gradient" if point.layout[0] == TARGET else str(point.layout[0])] = point.layout[1]
        return found | config

    def _signature(self) -> Iterator[str]:
        names = {
            slot: size.name if factor == 1 else f"{factor} * {size.name}"
            for size in self._space.sizes
            for slot, factor in size.factors.items()
        }
        for name, x in self._task.example.tensors.items():
            dims = (names.get((name, dim), str(self._space.base[name, dim])) for dim in range(x.dim()))
            yield f"{name}: {str(x.dtype).removeprefix('torch.')}[{', '.join(dims)}]"

    def _limits(self, has_example: bool) -> Iterator[str]:
        scope, example = self.candidate.scope, self._task.example
        if scope.fixed_shape:
            yield "the candidate takes only the example's shape"
        if set(scope.layouts) == {"contiguous"}:
            yield "the candidate takes only contiguous tensors"
        if promise := str(scope.promise):
            yield f"it is judged by its promise: {promise}"
        if not has_example:
            largest = max(x.numel() for x in example.tensors.values())
            yield f"the example itself, with a tensor of {largest:,} elements, was not run"
        for name, domain in self._space.domains.items():
            if phrase := domain.phrase(example.leaves[name].dtype):
                yield f"{name} {phrase}"
        if self._space.prober.training is False:
            yield "random layers were in eval mode, and in training mode only moments were compared"
        yield from self._limits_of_weights()

    def _limits_of_weights(self) -> Iterator[str]:
        sharing, closed = self._sharing, self._closed_over
        if sharing:
            kept, why = sharing.kept, "a module holds weights in another form"
        else:
            own = state_of(self._space.prober.instance(self._space.base))
            kept, why = closed.kept if closed else tuple(own), "a function may hold copies"
        if closed and closed.redrawn:
            yield f"the reference's {listed(closed.redrawn, _WEIGHTS_SHOWN)} had other values than ones and zeros"
        if kept:
            yield f"the values of {listed(kept, _WEIGHTS_SHOWN)} were kept, because {why}"
        unshared = sharing.unmatched if sharing else kept or self._weights.redrawn or state_of(self.candidate.code)
        if self._task.spec.gradient and unshared:
            yield "the weights that the two do not share had no gradients checked"

    def inflate(self, case: Case, seed: int) -> Call:
        assert case.recipe is not None
        name = autotune.point_name(case)
        # Another process may have listed it. Its recipe is the first depth that has it.
        points = next((x for x in self._listed.values() if name in x), None)
        points = points or self._points_up_to(cast(Depth, case.recipe[0]))
        return self._call(name, points[name][1], seed, autotune.config_of(case))

    def _call(self, name: str, point: SweepPoint, seed: int, config: str | None = None, edited: bool = False) -> Call:
        task, candidate = self._task, self.candidate
        extents, training = self._space.extents(point.sizes), task.training_at(point)
        names, adopted = (self._sharing.names, self._sharing.adopted) if self._sharing else ({}, ())
        if edited or adopted:
            own = state_of(candidate.instance(extents)) if adopted else {}
            call = task.new_call(self._space, name, point, self._weights, seed, {x: own[names[x]] for x in adopted})
        else:
            call = task.call(self._space, name, point, self._weights, seed)
        has_state = any(key.startswith(STATE) for key in call.kwargs)
        # A function that a script imports would bring its own weights, and not those that were drawn.
        has_script = self.for_scripts and not (
            self._closed_over and self._closed_over.redrawn and candidate.is_imported_by_scripts
        )

        def resized(sizes: Mapping[str, int]) -> Call | None:
            if point.variant == EXAMPLE or not self._points.allows(smaller := replace(point, sizes=sizes)):
                return None
            return self._call(name, smaller, seed, config, edited=True)

        return replace(
            call,
            op=self._group.op,
            function=candidate.function(extents, names, training, weights_key=(point.variant == EXAMPLE, seed)),
            promise=candidate.scope.promise,
            require_kernel=candidate.scope.require_kernel,
            autotune=config,
            resized=resized,
            origin=candidate.origin(extents, names, training, self._device, has_state) if has_script else None,
        )
