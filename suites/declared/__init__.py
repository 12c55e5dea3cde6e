"""Makes a suite of what was declared with `farm.kernel` and `farm.operator`."""

import importlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from farm import Call, Case, Depth, Group, Kernel, Operator, Suite, tensor
from farm.authoring import TensorInput, autotune_configs

from ..generate import autotune
from ..generate.cases import input_rng, name_of, new_case
from ..generate.inputs import make_input
from ..generate.sweep import TARGET, Sweep, SweepPoint, inputs_of
from . import operators

_UNCONSTRAINED = tensor()
_DEPTHS = get_args(Depth)
# The simulator is about a thousand times slower than a processor.
_MAX_SIMULATED_ELEMENTS = 1024


class DeclaredSuite(Suite):
    """A kernel's cases are the points of its sweep, and the samples of the operator that it implements."""

    #: The variants of its operator's cases that a kernel runs.
    borrowed: tuple[str, ...] = ("plain", "forward")

    def __init__(self, name: str, kernels: Iterable[Kernel | Operator]) -> None:
        self._name = name
        self._kernels = {kernel.name: kernel for kernel in kernels}
        #: For each operator: an expression by which a script can get it.
        self.origins: dict[str, str] = {}
        self._sweeps: dict[Group, dict[str, tuple[Depth, SweepPoint]]] = {}

    @staticmethod
    def preload(path: Path | None) -> None:
        """A kernel that implements an operator needs OpInfo."""
        importlib.import_module("..ops", __package__)

    @cached_property
    def _ops(self) -> Suite:
        # Importing OpInfo takes seconds, and most kernels of users do not need it.
        from ..ops import OpsSuite

        return OpsSuite()

    @cached_property
    def _op_groups(self) -> set[Group]:
        return set(self._ops.groups())

    def groups(self) -> Sequence[Group]:
        groups: list[Group] = []
        for each in self._kernels.values():
            dtypes = each.declared("dtypes")
            if isinstance(each, Operator):
                dtypes = [*(dtypes if each.inputs else ()), *operators.attached_dtypes(each)]
            groups += (Group(self._name, each.name, dtype) for dtype in dict.fromkeys(dtypes))
        return groups

    def points(self, group: Group) -> dict[str, tuple[Depth, SweepPoint]]:
        if group not in self._sweeps:
            kernel = self._kernels[group.op]
            swept = bool(kernel.inputs) or (isinstance(kernel, Kernel) and not kernel.implements)
            swept &= group.dtype in kernel.declared("dtypes")
            self._sweeps[group] = Sweep(kernel, group.dtype).points() if swept else {}
        return self._sweeps[group]

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        kernel = self._kernels[group.op]
        points = [(first, _case(group, name, point, kernel)) for name, (first, point) in self.points(group).items()]
        firsts = {case.variant: case for _, case in reversed(points)}.values() if isinstance(kernel, Operator) else ()
        configs = autotune_configs(lambda: [self.inflate(case, 0) for case in firsts])
        cases = [
            each
            for first, case in points
            if _DEPTHS.index(first) <= _DEPTHS.index(depth)
            for each in autotune.in_each_config(case, first, depth, configs)
        ]
        if isinstance(kernel, Operator):
            cases += operators.attached_cases(kernel, group)
        elif kernel.implements and (theirs := Group("ops", kernel.implements, group.dtype)) in self._op_groups:
            taken = [variant for variant in self.borrowed if wanted(variant)]
            borrowed = self._ops.cases(theirs, depth, taken.__contains__)
            # A launcher declares dtypes, ranks and layouts. Nothing says that it takes other kinds of argument.
            cases += [_in_group(case, group) for case in borrowed if case.variant in taken and case.args == "sample"]
        return cases

    def inflate(self, case: Case, seed: int) -> Call:
        kernel = self._kernels[case.op]
        found = self.points(case.group).get(autotune.point_name(case))
        if found is None:
            if isinstance(kernel, Operator):
                return self._with_origin(operators.attached_call(kernel, case))
            sample = self._ops.inflate(_in_group(case, Group("ops", kernel.implements or "", case.dtype)), seed)
            return replace(sample, kernel=kernel)
        return self._call_at(found[1], case, seed)

    def _call_at(self, point: SweepPoint, case: Case, seed: int) -> Call:
        kernel = self._kernels[case.op]
        rng = input_rng(autotune.without_config(case), seed)
        inputs, pointwise = inputs_of(kernel), kernel.traits and kernel.traits.pointwise
        made = {
            key: make_input(key, x, point, case.dtype, rng, (n, len(inputs)) if pointwise else None)
            for n, (key, x) in enumerate(inputs.items())
        }

        def resized(sizes: Mapping[str, int]) -> Call | None:
            smaller = replace(point, sizes=sizes)
            return self._call_at(smaller, case, seed) if Sweep(kernel, case.dtype).allows(smaller) else None

        call = self._call_template(kernel, case.dtype)
        traits = kernel.traits or call.traits
        constrained = tuple(
            key
            for key, x in inputs.items()
            if isinstance(x, TensorInput) and x != replace(_UNCONSTRAINED, shape=x.shape, dtype=x.dtype)
        )
        call = replace(
            call,
            args=tuple(made[position] for position in range(len(kernel.inputs))),
            kwargs={key: made[key] for key in kernel.keywords},
            traits=replace(traits, fixed=constrained),
            sizes=point.sizes,
            resized=resized,
            autotune=autotune.config_of(case),
        )
        if isinstance(kernel, Operator):
            target = point.layout[1] if point.layout and point.layout[0] == TARGET else None
            return self._with_origin(operators.in_variant(call, kernel, point.variant, target, rng))
        # Races and stray accesses depend on sizes and layouts, and seldom on values.
        small = max((x.numel() for x in call.tensors()), default=0) <= _MAX_SIMULATED_ELEMENTS
        return replace(call, kernel=kernel, simulate=small and point.values == "uniform")

    def _with_origin(self, call: Call) -> Call:
        origin = self.origins.get(call.op)
        return replace(call, origin=origin and f"{origin}.{'in_place' if call.in_place else 'function'}")

    def _call_template(self, kernel: Kernel | Operator, dtype: str) -> Call:
        """The call, without its arguments."""
        if isinstance(kernel, Operator):
            return replace(operators.call_of(kernel, dtype), reference=_with_unpacking(kernel, kernel.reference, dtype))
        if kernel.reference is not None:
            return Call(kernel.name, dtype, _with_unpacking(kernel, kernel.reference, dtype), ())
        from ..ops import call_of

        return call_of(kernel.implements or "", dtype)


def _in_group(case: Case, group: Group) -> Case:
    return replace(case, id=group.case_id(name_of(case)), suite=group.suite, op=group.op)


def _case(group: Group, name: str, point: SweepPoint, kernel: Kernel | Operator) -> Case:
    shapes = [point.shape(x) for x in inputs_of(kernel).values() if isinstance(x, TensorInput)]
    return new_case(
        group,
        name,
        variant=point.variant,
        layout=point.layout[1] if point.layout else "contiguous",
        values=point.values,
        rank=max(map(len, shapes), default=0),
        size=max((int(np.prod(shape)) for shape in shapes), default=0),
        recipe=(),
        form=zlib.crc32(name.partition("+values=")[0].encode()) + 1,
    )


def _with_unpacking(kernel: Kernel | Operator, reference: Callable[..., Any], dtype: str) -> Callable[..., Any]:
    """The reference, taking packed inputs as the kernel does."""
    packed = {key: x for key, x in inputs_of(kernel).items() if isinstance(x, TensorInput) and x.unpack}
    if not packed:
        return reference

    def plain(key: int | str, value: Any) -> Any:
        if key not in packed or (unpack := packed[key].unpack) is None:
            return value
        own = getattr(torch, packed[key].dtype or dtype)
        # The float64 reference is the one that runs with float64 as the default.
        widened = own.is_floating_point and torch.get_default_dtype() == torch.float64
        return torch.as_tensor(unpack(value)).to(torch.float64 if widened else own)

    def function(*args: Any, **kwargs: Any) -> Any:
        return reference(*(plain(n, x) for n, x in enumerate(args)), **{k: plain(k, x) for k, x in kwargs.items()})

    return function
