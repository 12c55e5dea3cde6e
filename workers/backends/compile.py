"""`kind = "compile"`: any backend of `torch.compile`, on the CPU or on any torch device."""

import contextlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch.fx.traceback import annotate

from farm import Backend, Bypassed, Call, Unsupported
from farm.authoring import (
    BackendOptions,
    CallOutputs,
    Context,
    DeviceInfo,
    Fault,
    Rejected,
    ReproTemplate,
    describe_error,
)

from ..compilers import Arguments, Graph, GraphBackend, kernel_cache
from ..compilers.hooks import choose, hook_expression, load_hook
from ..torch_internals import CompilerInternals
from .cpu import processor_name

# Made on import, so that a fork server does the slow imports once.
INTERNALS = CompilerInternals()
_MAX_LOG_LENGTH = 4000
# AOTAutograd says so of the writes and aliases that it knows it cannot trace.
_TORCH_REFUSES = re.compile(r"this is banned|aot_autograd\(\) does not yet handle|aliased inputs that are mutated")
_CPP_ERROR = re.compile(r":\d+:\d+: error: (.{1,120})")
#: torch's own backends that stop early, in order, and the stage that each adds.
_STAGES = {"eager": "Dynamo", "aot_eager": "AOTAutograd", "aot_eager_decomp_partition": "Inductor's decompositions"}


#: Graphs that wait for their first whole run, each under a key. Like Dynamo's caches, they belong to the process.
TRACED_AHEAD: list[tuple[object, "CompiledGraph"]] = []


class CompiledGraph:
    def __init__(self, calls: Sequence[Call], compiler: Any, **settings: Any) -> None:
        if not TRACED_AHEAD:
            INTERNALS.reset()
        functions = [call.function for call in calls]
        self._name = f"graph_{uuid.uuid4().hex}"
        self._graphs = 0
        self.failed_to_build = False
        #: How often the compiled function has been called. One run of a program may call it several times.
        self.times_called = 0

        def entry(arguments: Sequence[Arguments]) -> list[Any]:
            returned = []
            for position, (args, kwargs) in enumerate(arguments):
                with annotate({"call": position}):
                    returned.append(functions[position](*args, **kwargs))
            return returned

        def counting(graph: Any, inputs: Any, **options: Any) -> Any:
            self._graphs += 1
            return compiler(graph, inputs, **options)

        program, backend = calls[0].program, counting if callable(compiler) else compiler
        self._drive = program and program.drive
        function = _renamed(program.function if program and self._drive else entry, self._name)
        self._compiled = torch.compile(
            function, backend=backend, fullgraph=True, dynamic=_dynamic(calls[0]), **settings
        )

    def __call__(self, arguments: Sequence[Arguments]) -> Sequence[Any]:
        INTERNALS.forget_specialised_floats()
        try:
            if not self._drive:
                return self._call(arguments)
            # A program that calls its function itself may have a later call served by torch's caches.
            with INTERNALS.graph_caches_under(self._name):
                return [self._drive(self._call, *args) for args, _ in arguments]
        except (*INTERNALS.trace_errors, INTERNALS.compile_error):
            self.failed_to_build = True
            raise

    def _call(self, *args: Any) -> Sequence[Any]:
        self.times_called += 1
        returned: Sequence[Any] = self._compiled(*args)
        return returned

    def why_bypassed(self, position: int) -> str | None:
        return "" if self._graphs else "Dynamo found no op in it, so the compiler was never called"


def _dynamic(call: Call) -> bool | None:
    return call.program.dynamic if call.program else False


def _renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A copy that Dynamo has never met. It keeps graphs by a function's code, and the sizes that it saw by its name."""
    code = function.__code__.replace(co_name=name)
    return FunctionType(code, function.__globals__, closure=function.__closure__)


class Compile(GraphBackend):
    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self.name = str(options.hook)
        given = {"mode": options.mode, "options": dict(options.options)}
        self.settings: dict[str, Any] = {key: value for key, value in given.items() if value}
        if ":" in self.name:
            self._compiler: Callable[..., Any] = load_hook("compiler", self.name)
        else:
            self.name = choose("compiler", self.name, torch.compiler.list_backends(exclude_tags=()))
            self._compiler = INTERNALS.compiler_named(self.name)
        self.stage = _STAGES.get(self.name, f"the compiler {self.name.rpartition(':')[2]!r}")
        # A cache that is keyed by the graph would hide a change to the compiler.
        # Inductor still caches built kernels by their source, and that is the slow part.
        INTERNALS.compile_in_process_without_graph_caches()
        kernel_cache.use_folder_for(_cpp_compiler(), Path(INTERNALS.cache_folder()))

    def describe(self) -> DeviceInfo:
        info = super().describe()
        return replace(info, device=processor_name()) if self.device.type == "cpu" else info

    def graph(self, calls: Sequence[Call]) -> Graph:
        return CompiledGraph(calls, self._compiler, **self.settings)

    def require_supported(self, call: Call) -> None:
        super().require_supported(call)
        if call.invalid == "contents":
            raise Unsupported("compiled code does not check what its arguments hold")

    def run_graph(self, graph: Graph, calls: Sequence[Call], context: Context) -> list[CallOutputs]:
        with _compiler_errors():
            return super().run_graph(graph, calls, context)

    def earlier_compilers(self) -> Sequence[str]:
        """A user's compiler may do without AOTAutograd. If it is right while that stage is wrong, nothing is blamed."""
        names = list(_STAGES)
        return names[: names.index(self.name)] if self.name in names else names[:2]

    def partial_pipelines(self) -> list[Backend]:
        plain = BackendOptions(self.options.device, self.options.device_index)
        return [Compile(replace(plain, hook=name)) for name in self.earlier_compilers()]

    def repro_template(self, call: Call, message: str) -> ReproTemplate:
        compiler = hook_expression(self.name) if ":" in self.name else repr(self.name)
        named = [] if self.name == "inductor" else [f"backend={compiler}"]
        arguments = ", ".join(["f", *named, "fullgraph=True", f"dynamic={_dynamic(call)}", *_keywords(self.settings)])
        # A cached graph would outlive a change that the backend's context makes to the compiler.
        setup = ("torch.compiler.config.cache_key_tag = os.urandom(8).hex()",)
        template = super().repro_template(call, message)
        return replace(template, wrapping=(f"f = torch.compile({arguments})",), context_setup=setup)


def _cpp_compiler() -> str | None:
    try:
        return INTERNALS.cpp_compiler()
    except RuntimeError:
        return None


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value!r}" for key, value in settings.items()]


@contextlib.contextmanager
def _compiler_errors() -> Iterator[None]:
    """Tells what Dynamo cannot trace, what the compiler declines, and what it fails to build."""
    try:
        yield
    except Rejected as rejected:
        if not _is_operator_error(rejected.__cause__):
            raise Unsupported(f"torch.compile gave up before the call was checked: {rejected}") from None
        raise
    except INTERNALS.trace_errors as error:
        raise Unsupported(f"torch.compile cannot trace it as one graph: {describe_error(error)}") from error
    except INTERNALS.compile_error as error:
        inner = getattr(error, "inner_exception", error)
        if isinstance(inner, (NotImplementedError, Unsupported, Bypassed)):
            raise inner from None
        if isinstance(inner, INTERNALS.data_dependence) or _TORCH_REFUSES.search(str(inner)):
            raise Unsupported(f"torch.compile cannot trace it as one graph: {describe_error(inner)}") from error
        # Every failure of the C++ compiler has the same first line, and findings are grouped by their message.
        why = ": ".join([describe_error(inner), *_CPP_ERROR.findall(str(inner))[:1]])
        raise Fault("build", f"it does not compile: {why}", str(error)[-_MAX_LOG_LENGTH:]) from error


def _is_operator_error(error: BaseException | None) -> bool:
    """Whether an error comes from the operator's own checks, and not from a limit of the compiler."""
    if isinstance(error, INTERNALS.trace_errors):
        return bool(re.search("Observed exception|fake tensor", str(error), re.IGNORECASE))
    if isinstance(error, INTERNALS.compile_error):
        return type(getattr(error, "inner_exception", None)) in (RuntimeError, ValueError, IndexError)
    return True
