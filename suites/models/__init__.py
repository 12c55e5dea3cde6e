"""Makes a suite of what was declared with `farm.model`. docs/models.md describes its cases."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import get_args

from farm import Call, Case, Depth, Group, Suite, Unjudgeable
from farm.authoring import Model, Submodule

from ..generate.cases import input_rng, new_case
from .aten_call import REAL, AtenCall
from .call_cases import BYTES_PER_INPUT, CALL, call_cases
from .instance import instantiate
from .module_calls import ModuleCall, module_calls
from .nets import BUILT_IN
from .recorder import record

MODEL = "model"
VARIANTS = (CALL, MODEL)
_FORWARD, _GRADIENT = "forward", "gradient"
# In a recipe, the error of a backward pass follows this.
_BROKEN = "broken"
# Judging a backward pass takes about this many bytes for each element of the model, and of the gradients.
_BYTES_PER_SAVED, _BYTES_PER_GRADIENT = 64, 150
_DEPTHS = get_args(Depth)


class ModelSuite(Suite):
    """The recipe of a whole model is its pass. With a position after that, it means one call of a module alone."""

    def __init__(self, name: str = "models", models: Iterable[Model] = BUILT_IN) -> None:
        self._name = name
        self._models = {model.name: model for model in models}
        # A model may take gigabytes, so only the last is kept.
        self._last: tuple[tuple[str, int], list[ModuleCall]] | None = None

    @cached_property
    def _cases(self) -> dict[Group, list[tuple[Depth, Case]]]:
        found: dict[Group, list[tuple[Depth, Case]]] = {}
        for model in self._models.values():
            for depth, case in self._cases_of(model):
                found.setdefault(case.group, []).append((depth, case))
        return found

    def _cases_of(self, model: Model) -> Iterator[tuple[Depth, Case]]:
        self._last = None
        instance = instantiate(model, 0)
        with model.reporting_errors():
            calls = module_calls(instance)
            if not calls:
                raise ValueError("its forward pass computes no tensor, so there is nothing to check.")
            aten_calls = record(instance)
        self._last = (model.name, 0), calls
        group = Group(self._name, model.name, str(instance.dtype).removeprefix("torch."))
        sizes = [x.numel() for x in calls[-1].snapshot.tensors]
        fields = {"variant": MODEL, "values": REAL, "size": max(sizes, default=0)}
        yield "quick", new_case(group, _FORWARD, recipe=(_FORWARD,), memory=BYTES_PER_INPUT * sum(sizes), **fields)
        if differentiated := calls[-1].differentiated:
            memory = _BYTES_PER_SAVED * sum(sizes) + _BYTES_PER_GRADIENT * sum(sizes[n] for n in differentiated)
            yield "standard", new_case(group, _GRADIENT, recipe=(_GRADIENT,), memory=memory, **fields)
        elif instance.backward_error:
            yield "standard", new_case(group, _GRADIENT, recipe=(_BROKEN, instance.backward_error), **fields)
        yield from call_cases(self._name, model.name, aten_calls)

    def groups(self) -> Sequence[Group]:
        return sorted(self._cases, key=lambda group: group.op)

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        return [case for first, case in self._cases.get(group, ()) if _DEPTHS.index(first) <= _DEPTHS.index(depth)]

    def inflate(self, case: Case, seed: int) -> Call:
        assert case.recipe is not None
        if case.variant == CALL:
            return AtenCall.loads(str(case.recipe[0])).call(case.values, input_rng(case, seed))
        mode, *alone = case.recipe
        if mode == _BROKEN:
            raise Unjudgeable(f"its backward pass fails on the CPU, so declare it with gradient=False: {alone[0]}")
        call = self._module_calls(case.op, seed)[int(alone[0]) if alone else -1]
        return call.call(case.op, mode == _GRADIENT, input_rng(case, seed))

    def submodules(self, case: Case, seed: int) -> Sequence[Submodule]:
        """The calls to check for a model's case, in order. The last is the case's own."""
        assert case.recipe is not None
        calls, (mode, *alone) = self._module_calls(case.op, seed), case.recipe
        totals, seen = Counter(call.name for call in calls), Counter[object]()
        found = []
        for position, call in enumerate(calls):
            seen.update([call.name, call.outline])
            ordinal = f", call {seen[call.name]} of {totals[call.name]}" if totals[call.name] > 1 else ""
            description = type(call.snapshot.module).__name__ + ordinal
            is_repeat = call.outline is not None and seen[call.outline] > 1
            # A wrong forward pass also spoils the gradients of the modules around it, which are not to blame.
            for each in dict.fromkeys([_FORWARD, mode if call.differentiated else _FORWARD]):
                own, names = replace(case, recipe=(each, position)), call.output_names(each == _GRADIENT)
                found.append(Submodule(call.name, description, own, names, is_repeat))
        return [x for x in found if x.case == case] if alone else found

    def _module_calls(self, name: str, seed: int) -> list[ModuleCall]:
        if self._last is None or self._last[0] != (name, seed):
            self._last, model = None, self._models[name]
            if not (calls := module_calls(instantiate(model, seed))):
                raise Unjudgeable("with this seed, its forward pass computes no tensor")
            self._last = (name, seed), calls
        return self._last[1]
