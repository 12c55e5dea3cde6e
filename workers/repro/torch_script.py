"""Writes a call of torch as the body of a script."""

import inspect
import re
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from farm import Call, Unjudgeable
from farm.authoring import ReproTemplate
from farm.authoring import outputs as pytrees
from farm.authoring.suite import POISON, leaves, map_leaves
from farm.authoring.triton_kernels import triton_config
from farm.model import Verdict

from .. import torch_internals
from ..evidence import SAME_ANSWER, STALE, UNFINISHED
from ..guards import BAND_BYTES, bands, numpy_allocator
from ..guards.bands import STRAY_WRITE
from ..judge import reference, written_inputs
from ..judge.formats import is_inexact, widen
from ..tensors import DeviceMover, InputCopier
from . import checks, reuse_checks
from .checks import indent
from .literals import FILLER, as_strided, keyword_argument, literal, number, tensor_lines
from .trace import trace_to_source

# A script draws a random operator this often. A moment may be this many standard errors off, plus some slack.
_DRAWS, _STANDARD_ERRORS, _ROUNDING_SLACK = 400, 8, 0.01


class TorchScript:
    def __init__(
        self, call: Call, verdict: Verdict, template: ReproTemplate, context: str | None, backend: str | None
    ) -> None:
        """`context` and `backend` are expressions: for the backend's context, and for a user's backend."""
        self._backend = backend
        # A script always calls `f`. With a user's backend, `f` hands the function to that backend.
        self._function = "on_cpu" if backend else "f"
        self._call = call
        self._verdict = verdict
        self._template = template
        self._context = context
        self._names: dict[int, str] = {}
        self._inputs = [self._names.setdefault(id(x), f"x{n}") for n, x in enumerate(call.tensors())]
        self._outs = [
            self._names.setdefault(id(x), f"out{n or ''}") for n, x in enumerate(leaves([call.out])) if x is not None
        ]
        self._tensors = {self._names[id(x)]: x for x in (*call.tensors(), *leaves([call.out])) if x is not None}
        # A call that crashes, hangs or raises cannot be made here to see its outputs.
        self._returns = verdict.status == "fail" and verdict.reason not in ("raised", "not-raised", "build")

    def lines(self, timeout: float) -> list[str]:
        definition, several = self._definition()
        inputs = [*self._input_lines(), "", *definition, "", *self._through_backend(), *self._template.wrapping]
        calling = self._call_lines(several)
        if ending := checks.survival(self._verdict, [*calling, *self._template.finishing], timeout):
            return [*inputs, *ending]
        return [*inputs, *self._check(calling, several or bool(self._call.backward))]

    def _through_backend(self) -> list[str]:
        """Lines that make `f` call the `compute` method of a user's backend."""
        if self._backend is None:
            return []
        call, (args, kwargs) = self._call, self._arguments()
        passed = f"({''.join(f'{x}, ' for x in args)}), dict({', '.join(kwargs)})"
        return [
            "# The backend may call this, as it may call `call.function` in the farm.",
            "def function(*args, **kwargs):",
            "    tensors = {id(x): x for x in farm.authoring.leaves((args, kwargs)) if torch.is_tensor(x)}",
            "    return on_cpu(*tensors.values())",
            "",
            f"backend = {self._backend}",
            "",
            f"def f({', '.join(self._tensors)}):",
            f"    return backend.compute(farm.Call({call.op!r}, {call.dtype!r}, function, {passed}))",
            "",
        ]

    def _arguments(self) -> tuple[list[str], list[str]]:
        """The source of the call's positional and keyword arguments."""

        def source(value: Any) -> str:
            return literal(value, lambda x: self._names[id(x)])

        named = {**self._call.kwargs, **({} if self._call.out is None else {"out": self._call.out})}
        return list(map(source, self._call.args)), [keyword_argument(key, source(x)) for key, x in named.items()]

    def _input_lines(self) -> list[str]:
        call, lines = self._call, []
        on_host = [call.args[n] for n in call.traits.host_arguments if n < len(call.args)]
        for name, tensor in self._tensors.items():
            device = "cpu" if any(tensor is x for x in on_host) else self._template.device
            blank = name not in self._inputs and tensor.dtype != torch.bool
            if call.traits.reads_storage and tensor.layout == torch.strided:
                whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)
                lines += tensor_lines(name, whole, device)
                lines[-1] += f".{as_strided(tensor)}"
            else:
                lines += tensor_lines(name, tensor, device, blank)
        if call.backward:
            lines.append("; ".join(f"{self._inputs[n]}.requires_grad_()" for n in call.backward.inputs))
            for n, cotangent in enumerate(call.backward.cotangents):
                lines += tensor_lines(f"g{n}", cotangent, self._template.device) if cotangent is not None else []
        return lines

    def _definition(self) -> tuple[list[str], bool]:
        """The lines that define the function, and whether it returns a sequence."""
        call, header = self._call, f"def {self._function}({', '.join(self._tensors)}):"
        if call.program:
            first, *body = call.program.source.splitlines()
            return [first.replace("def f(", f"def {self._function}("), *body], True
        if call.origin:
            positional, keywords = self._arguments()
            return self._user_definition(header, f"own({', '.join(positional + keywords)})")
        # A call with `out=` could write out of bounds here, so it is traced on meta tensors.
        is_safe = self._returns and call.out is None
        prepare = InputCopier(torch.clone) if is_safe else DeviceMover(call, torch.device("meta"))
        args, kwargs, out = map_leaves(prepare, (call.args, dict(call.kwargs), call.out))
        names = {name: prepare(tensor) for name, tensor in self._tensors.items()}
        kwargs |= {} if out is None else {"out": out}
        body, several = trace_to_source(lambda: call.function(*args, **kwargs), names, self._template.device)
        return [header, *indent(body)], several

    def _user_definition(self, header: str, calling: str) -> tuple[list[str], bool]:
        """For a user's function. If that returns a pytree, the wrapper returns its outputs in the reference's order."""
        call = self._call
        *statements, expression = (call.origin or "").splitlines()
        lines = [*statements, f"own = {expression}"]
        paths = call.backward.paths if call.backward else self._native().paths if self._returns else ()
        if call.out is not None or call.in_place or not paths or (paths == ("",) and self._verdict.reason != "shape"):
            return [*lines, header, f"    return {calling}"], False
        body = [
            f"outputs, paths = outputs_by_path({calling}), {paths!r}",
            "if (order := order_of(list(outputs), paths)) is None:",
            '    sys.exit(print("expected outputs at", paths, "observed", tuple(outputs)) or 1)',
            "return [list(outputs.values())[n] for n in order]",
        ]
        return [*_module_lines(pytrees), *lines, header, *indent(body)], True

    def _call_lines(self, several: bool) -> list[str]:
        converted = [self._inputs[n] for n in self._template.converted]
        arguments = ", ".join(f"{name}.to_mkldnn()" if name in converted else name for name in self._tensors)
        lines = [*(self._call.program.driver if self._call.program else ())] or [f"result = f({arguments})"]
        if converted and not self._call.backward:
            # What it writes to them has to be seen afterwards.
            made, back = ("; ".join(f"{x} = {x}.{how}()" for x in converted) for how in ("to_mkldnn", "to_dense"))
            lines = [made, f"result = f({', '.join(self._tensors)})", back]
        if converted:
            lines.append("result = [x.to_dense() for x in result]" if several else "result = result.to_dense()")
        if backward := self._call.backward:
            given = [n for n, cotangent in enumerate(backward.cotangents) if cotangent is not None]
            ends = ", ".join(f"(result[{n}], g{n})" if several else f"(result, g{n})" for n in given)
            wanted = ", ".join(self._inputs[n] for n in backward.inputs)
            lines.append(f"ends, given = [*zip(*[pair for pair in [{ends}] if pair[0].requires_grad])] or [(), ()]")
            lines.append(f"result = torch.autograd.grad(ends, [{wanted}], given, materialize_grads=True)")
        if self._call.autotune:
            choosing = f"with triton_config({self._call.autotune!r}):"
            lines = [f"from {triton_config.__module__} import triton_config", choosing, *indent(lines)]
        return [f"with {self._context}:", *indent(lines)] if self._context else lines

    def _native(self) -> Any:
        return reference.run_native(self._call).returned or reference.run_reference(self._call)[0]

    def _check(self, calling: list[str], several: bool) -> list[str]:
        call, verdict, native = self._call, self._verdict, self._native()
        present = [n for n, x in enumerate(native.outputs) if x is not None]
        outputs = self._outs or (
            [self._inputs[0]] if call.in_place else [f"result[{n}]" if several else "result" for n in present]
        )
        models = [native.outputs[n] for n in present]
        if verdict.reason in ("shape", "dtype", "layout"):
            strides = verdict.reason == "layout"
            expected = [(tuple(x.shape), x.dtype, *([x.stride()] if strides else [])) for x in models]
            each = f"(tuple(x.shape), x.dtype{', x.stride()' if strides else ''})"
            observed = f"[{each} for x in {'result' if several else '[result]'} if x is not None]"
            return [*calling, *checks.equality(repr(expected), observed)]
        if verdict.reason == "unwritten" and call.custom:
            calling = [
                "torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty with NaN",
                *calling,
            ]
        if verdict.reason == "aliased" and call.program:
            return [*calling, *reuse_checks.sharing(verdict)]
        if verdict.reason == "aliased":
            return [*calling, *reuse_checks.aliasing(verdict, calling, self._inputs)]
        if verdict.message == UNFINISHED:
            return reuse_checks.late_work(calling, self._template.device)
        if verdict.message.startswith((STALE, SAME_ANSWER)):
            calling = reuse_checks.with_earlier_call(call, verdict, calling, self._inputs)
        if verdict.reason == "input-changed":
            name = self._inputs[int(verdict.message.split()[-1])]
            changed = f'f"{{int(({name}.nan_to_num() != before.nan_to_num()).sum())}} changed elements"'
            return [f"before = {name}.clone()", *calling, *checks.equality('"0 changed elements"', changed)]
        if verdict.reason == "out-of-bounds":
            check = self._guard_band_check if verdict.message.startswith(STRAY_WRITE) else self._gap_check
            return check(calling)
        if verdict.worst is None:
            return self._moment_check(calling, outputs[0])
        written = written_inputs(call, reference.run_native(call), reference.run_reference(call)[0])
        outputs += [self._inputs[n] for n in written]
        models += [native.inputs[n] for n in written]
        return [*calling, *self._element_check(outputs, models)]

    def _element_check(self, outputs: list[str], models: list[Tensor]) -> list[str]:
        call, worst, lines = self._call, self._verdict.worst, []
        assert worst is not None
        dtype = torch.float64
        if invariants := call.traits.invariants:
            wide = {f"y{n}": widen(x).clone() for n, x in enumerate(models)}
            body, _ = trace_to_source(lambda: list(invariants(call, list(wide.values()))), self._tensors | wide, "cpu")
            passed = [f"{name}.cpu()" for name in self._tensors]
            passed += [f"{name}.cpu().to({x.dtype})" for name, x in zip(outputs, wide.values(), strict=True)]
            lines = ["# The answer is not unique, so this computes what all right ones have in common."]
            lines += [f"def invariants({', '.join(self._tensors | wide)}):", *indent(body)]
            observed = f"invariants({', '.join(passed)})[{worst.output}]"
        else:
            observed, dtype = outputs[worst.output], models[worst.output].dtype
            observed = f"torch.as_tensor({observed})" if not worst.index else observed
            observed += ".to_dense()" if models[worst.output].layout != torch.strided else ""
        index = f"[{', '.join(map(str, worst.index))}]" if worst.index else ""
        return [*lines, *checks.element(self._verdict, f"{observed}{index}.item()", dtype)]

    def _guard_band_check(self, calling: list[str]) -> list[str]:
        arguments = ", ".join(self._tensors)
        body = [
            f"bands = GuardBands({torch.device(self._template.device).type!r}, *band_bytes, poison={POISON})",
            *(line for line in self._input_lines() if ".requires_grad_()" not in line),
            f"for argument in [{arguments}]:",
            "    bands.argument(argument)",
            *(line for line in self._input_lines() if ".requires_grad_()" in line),
            "with numpy_allocating_with(bands.array), bands:",
            *indent(calling),
            "if stray := bands.stray_write():",
            "    break",
        ]
        return [
            *_module_lines(bands),
            *_module_lines(numpy_allocator),
            f"for band_bytes in {BAND_BYTES}:",
            *indent(body),
            *checks.equality('"no stray write"', 'stray or "no stray write"'),
        ]

    def _gap_check(self, calling: list[str]) -> list[str]:
        inputs = "\n".join(self._input_lines())
        views = [name for name in self._tensors if f"{name}_memory" in inputs]
        strays = " + ".join(f"int(({name}_memory != {name}_memory.new_tensor({FILLER})).sum())" for name in views)
        blanking = [f"{name}_memory.{as_strided(self._tensors[name])}.fill_({FILLER})" for name in views]
        return [*calling, *blanking, *checks.equality('"0 stray writes"', f'f"{{{strays or 0}}} stray writes"')]

    def _moment_check(self, calling: list[str], output: str) -> list[str]:
        """For a random operator: the mean and the spread of many draws."""
        drawn = [reference.run_in_float64(self._call).outputs[0] for _ in range(_DRAWS)]
        if not all(x is not None and x.numel() and not x.is_complex() for x in drawn):
            raise Unjudgeable("a script cannot check random draws that are empty or complex")
        squashed = torch.stack([x.double().atan() for x in drawn if x is not None]).reshape(_DRAWS, -1)
        each = torch.stack([squashed.mean(1), squashed.square().mean(1)])
        slack = _ROUNDING_SLACK if is_inexact(getattr(torch, self._call.dtype)) else 0
        allowed = float(_STANDARD_ERRORS * each.std(1).max() / _DRAWS**0.5) + slack
        return [
            "draws = []",
            f"for _ in range({_DRAWS}):",
            *indent([*calling, f"draws.append({output}.cpu().double().atan())"]),
            f"expected = {[float(f'{x:.5g}') for x in each.mean(1).tolist()]}",
            "observed = [torch.stack(draws).pow(n).mean().item() for n in (1, 2)]",
            'print("moments of the arctangent: expected", expected, "observed", observed)',
            f"sys.exit(0 if all(abs(a - b) <= {number(round(allowed, 5))} for a, b in zip(expected, observed)) else 1)",
        ]


def _module_lines(module: ModuleType) -> list[str]:
    """A module's lines without its docstring. What it imports from `torch_internals` is quoted in place."""

    def quote(name: str) -> str:
        value = getattr(torch_internals, name)
        is_ours = value.__module__ == torch_internals.__name__
        return f"\n{inspect.getsource(value)}" if is_ours else f"from {value.__module__} import {name}"

    source = inspect.getsource(module).partition('"""\n\n')[2]
    source = re.sub(r"from \.+torch_internals import (.*)", lambda x: "\n".join(map(quote, x[1].split(", "))), source)
    return [*source.splitlines(), "", ""]
