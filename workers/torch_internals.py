"""Every private torch API that `workers` uses. A new torch release may change any of them.

Repro scripts quote the functions that `guards/bands.py` imports from here, so those may use only `torch`.
"""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any
from unittest import mock

import torch
from torch._decomp import core_aten_decompositions
from torch._decomp import decomposition_table as decomposition_table
from torch.autograd import profiler_legacy
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_leaves as tree_leaves

# The same module, without types.
_torch: Any = torch

#: The types of `torch.ops.aten.add.Tensor` and of `torch.ops.aten.add`.
OP_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
#: The module of the built-in functions behind `torch.nn.functional`.
NN_BUILTINS = torch._C._nn
#: Private APIs as a repro script spells them.
TREE_LEAVES_SOURCE = "torch.utils._pytree.tree_leaves"
FREEZING_SOURCE = "torch._inductor.config.patch(freezing=True)"
_SIMPLIFIED_INDICES = 2**14
_TF32_USERS = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))


class PassThroughMode(TorchDispatchMode):
    """A dispatch mode that changes nothing. It is the base class of the workers' other modes."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first use imports torch._dynamo, which takes seconds.
        return False


def hide_from_dynamo(function: Any) -> Any:
    """Keeps torch.compile out of a function and its callees. torch's own way imports dynamo, which takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def delay_cuda_stream(cycles: int) -> None:
    _torch.cuda._sleep(cycles)


def schema_of(op: Any) -> Any:
    """The schema of an overload such as `torch.ops.aten.add.Tensor`."""
    return op._schema


def is_aten_op(name: str) -> bool:
    return bool(torch._C._jit_get_schemas_for_operator(f"aten::{name}"))


@cache
def dispatch_key(device_type: str) -> str:
    return str(torch._C._dispatch_key_for_device(device_type))


def ops_with_kernel(key: str) -> list[str]:
    """The ATen ops that have a kernel for a dispatch key."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]


def has_fallback(key: str) -> bool:
    """Whether a catch-all kernel serves the ops that have no kernel for a dispatch key."""
    return torch._C._dispatch_has_backend_fallback(getattr(torch.DispatchKey, key))


def kernel_key(op: Any, device_key: str) -> str | None:
    """The dispatch key of an overload's kernel for a device: the device's own, or an explicit composite."""
    keys: Any = (device_key, "CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
    return next((key for key in keys if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)), None)


def has_kernel(op: Any, key: str) -> bool:
    """Whether an overload has a C++ kernel for a dispatch key. Those that only TorchScript has do not."""
    name = op.name()
    return bool(_torch._C._dispatch_has_kernel(name) and _torch._C._dispatch_has_kernel_for_dispatch_key(name, key))


def call_kernel(op: Any, key: str, args: Any, kwargs: Any) -> Any:
    """Calls the kernel that an overload has for a dispatch key. An active mode then sees the ops inside it."""
    return op._op_dk(getattr(torch.DispatchKey, key), *args, **(kwargs or {}))


@cache
def core_decompositions() -> dict[Any, Any]:
    """The decompositions that take a program to the Core ATen op set, by overload."""
    return dict(core_aten_decompositions().items())


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether this is autograd's all-zero tensor, which has no storage."""
    return tensor._is_zerotensor()


def storage_identity(tensor: torch.Tensor) -> int:
    """Equal for the views of one storage. Unlike an address, it tells meta tensors apart too."""
    return int(tensor.untyped_storage()._cdata)


def was_written(tensor: torch.Tensor) -> bool:
    """Whether an op has written to it in place. A kernel that writes through its pointer leaves no such trace."""
    return not tensor.is_inference() and tensor._version > 0


def replaced_cpu_kernels(among: Iterable[str] | None = None) -> set[str]:
    """The ATen overloads whose CPU kernel has been replaced through `torch.library`."""
    registered = _torch.library._impls
    ops = (x.split("/")[1] for x in registered) if among is None else among
    return {op for op in ops if f"aten/{op}/CPU" in registered or f"aten/{op}/AutogradCPU" in registered}


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the same memory with the lazy negation bit flipped."""
    return torch._neg_view(tensor)


@contextlib.contextmanager
def profile_ops() -> Iterator[list[str]]:
    """Yields a list, which afterwards holds the names of all ops that ran, including those called from C++."""
    names: list[str] = []
    _torch.autograd._enable_profiler_legacy(profiler_legacy.profile().config())
    try:
        yield names
    finally:
        threads = _torch.autograd._disable_profiler_legacy()
    names += (event.name() for events in threads for event in events if event.kind() == "push")


def enable_onednn(enabled: bool) -> None:
    """Importing OpInfo freezes the public switches in `torch.backends`, so this goes beneath them."""
    torch._C._set_mkldnn_enabled(enabled)


@contextlib.contextmanager
def native_and_ieee() -> Iterator[None]:
    """The settings of every case and reference: ATen's own CPU kernels, with no oneDNN or NNPACK, and no TF32."""
    c = _torch._C
    onednn, nnpack = c._get_mkldnn_enabled(), c._get_nnpack_enabled()
    precisions = {user: c._get_fp32_precision_getter(*user) for user in _TF32_USERS}
    enable_onednn(False)
    c._set_nnpack_enabled(False)
    # torch.export and cudnn.flags read this older switch, and raise if it disagrees with the newer ones.
    c._set_cudnn_allow_tf32(False)
    for user in precisions:
        c._set_fp32_precision_setter(*user, "ieee")
    try:
        yield
    finally:
        enable_onednn(onednn)
        c._set_nnpack_enabled(nnpack)
        c._set_cudnn_allow_tf32(precisions["cuda", "conv"] == "tf32")
        for user, precision in precisions.items():
            c._set_fp32_precision_setter(*user, precision)


def import_dynamo() -> None:
    importlib.import_module("torch._dynamo")


@cache
def list_composite_ops_once() -> None:
    """Decomposing an exported program looks up every composite op, dozens of times over.

    Once is enough: an op that is registered later is looked up when a program calls it.
    """
    utils: Any = importlib.import_module("torch._export.utils")
    utils._materialize_cpp_cia_ops = cache(utils._materialize_cpp_cia_ops)


@cache
def register_python_kernels_quickly() -> None:
    """Decomposing a program registers thousands of kernels, and torch evaluates a slow annotation for each."""
    base = _torch._ops.OperatorBase
    py_impl = base.py_impl

    def register(op: Any, key: Any, kernel: Any) -> Any:
        if not isinstance(key, torch.DispatchKey) or key == torch.DispatchKey.Python or key in op.py_kernels:
            return py_impl(op, key)(kernel)
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
        return kernel

    base.py_impl = lambda op, key: partial(register, op, key)


@cache
def reuse_onnx_registry() -> None:
    """`torch.onnx.export` builds its table of ops again for each model, which is most of its time."""
    registry = importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
    registry.from_torchlib = staticmethod(cache(registry.from_torchlib))


def _skip_needless_compiler_work() -> None:
    """None of this changes the code that Inductor generates, or the flags that it is built with."""
    dynamo, inductor = _torch._dynamo, _torch._inductor
    # For its log, Dynamo times each graph's guards with cold processor caches, and tokenizes each file that it traces.
    dynamo.guards.profile_guard_manager = lambda *_: 0.0
    dynamo.symbolic_convert.get_funcname = lambda *_: None
    dynamo.config.run_gc_after_compile = False
    # Inductor simplifies the same few indices in graph after graph, and remembers too few of them.
    sizes = inductor.sizevars
    sizes.simplify_index_in_vec_range = lru_cache(_SIMPLIFIED_INDICES)(sizes.simplify_index_in_vec_range)
    # This singleton fills its tables again for each op of each kernel.
    rules = importlib.import_module("torch._inductor.dtype_propagation").DtypePropagationOpsHandler
    rules.__init__ = cache(rules.__init__)
    # Inductor builds a trial kernel for each instruction set that the processor has. The self-test is such a trial.
    if inductor.config.cpp.vec_isa_ok is None:
        inductor.config.cpp.vec_isa_ok = True


class CompilerInternals:
    """The private parts of Dynamo and Inductor. Making an instance imports them, which takes seconds."""

    def __init__(self) -> None:
        importlib.import_module("torch._inductor.compile_fx")
        _skip_needless_compiler_work()
        errors = _torch._dynamo.exc
        #: What Dynamo raises for code that it cannot trace, and what it wraps around an error of the compiler.
        self.trace_errors: tuple[type[Exception], ...] = (errors.Unsupported, errors.UserError)
        self.compile_error: type[Exception] = errors.ShortenTraceback
        #: What a later stage raises if a shape depends on values.
        self.data_dependence: type[Exception] = _torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode
        self.cpp_compiler: Callable[[], str] = _torch._inductor.cpp_builder.get_cpp_compiler
        self.cache_folder: Callable[[], str] = _torch._inductor.runtime.runtime_utils.cache_dir
        self.compiler_named: Callable[[str], Callable[..., Any]] = _torch._dynamo.lookup_backend
        self.inductor_options: Callable[[], list[str]] = _torch._inductor.list_options
        #: Forgets all that has been compiled.
        self.reset: Callable[[], None] = _torch._dynamo.reset
        #: Dynamo remembers by name which symbolic floats it had to make constants, whatever function they were in.
        self.forget_specialised_floats: Callable[[], None] = _torch._dynamo.symbolic_convert.TensorifyState.clear

    def compile_in_process_without_graph_caches(self) -> None:
        _torch._inductor.config.compile_threads = 1
        _torch._inductor.config.fx_graph_cache = False
        _torch._functorch.config.enable_autograd_cache = False

    @contextlib.contextmanager
    def graph_caches_under(self, key: str) -> Iterator[None]:
        """Turns the graph caches on. They give back only what was compiled under the same key."""
        with (
            _torch._inductor.config.patch(fx_graph_cache=True),
            _torch._functorch.config.patch(enable_autograd_cache=True),
            _torch.compiler.config.patch(cache_key_tag=key),
        ):
            yield

    def lowered_ops(self) -> list[Any]:
        lowering = _torch._inductor.lowering
        return [op for op in lowering.lowerings if op not in lowering.fallbacks and hasattr(op, "_schema")]

    def freezing(self) -> Any:
        """Dynamo has to know of freezing too, and does not see the `options` of `torch.compile`."""
        return _torch._inductor.config.patch(freezing=True)

    def compiling_backward_early(self) -> Any:
        """By default a backward graph is compiled only when the forward graph has run."""
        return _torch._functorch.config.patch(force_non_lazy_backward_lowering=True)

    def loading_kernels_with(
        self, add: Callable[[Sequence[str], str], Callable[..., None]], finish: Callable[[], None]
    ) -> contextlib.AbstractContextManager[Any]:
        """A generated module calls `add` to get each of its C++ kernels, and then `finish`."""
        loader = _torch._inductor.async_compile.AsyncCompile
        wait = loader.wait

        def finish_and_wait(self: Any, scope: dict[str, Any]) -> None:
            finish()
            wait(self, scope)

        return mock.patch.multiple(loader, cpp_pybinding=staticmethod(add), wait=finish_and_wait)

    def build_kernel(self, types: Sequence[str], source: str) -> Any:
        return _torch._inductor.codecache.CppPythonBindingsCodeCache.load_pybinding(types, source)

    def build_kernels(self, types: Sequence[Sequence[str]], source: str) -> list[Callable[..., None]]:
        """Inductor binds one function of a file. Here that function takes a kernel's number and its arguments."""
        cases = ""
        for number, each in enumerate(types):
            parsed = (
                f"parse_arg<{x.replace('const ', '')}>(PyTuple_GET_ITEM(args, 1), {n})" for n, x in enumerate(each)
            )
            cases += f"case {number}: kernel_{number}({', '.join(parsed)}); break;\n"
        body = "switch (parse_arg<int64_t>(args, 0)) {{\n" + cases + "}} Py_RETURN_NONE;"
        with mock.patch.object(_torch._inductor.codecache.CppPythonBindingsCodeCache, "call_entry_function", body):
            entry = self.build_kernel(["int64_t", "PyObject*"], source)
        return [partial(lambda number, *arguments: entry(number, arguments), n) for n in range(len(types))]

    @contextlib.contextmanager
    def watching_schedule(self, note: Callable[[bool, frozenset[str], frozenset[int]], None]) -> Iterator[None]:
        """Calls `note` for each step that Inductor schedules: whether it is generated, its ops, and their `call`s."""
        scheduler, compile_fx = _torch._inductor.scheduler, _torch._inductor.compile_fx
        generate_code, rewrite = scheduler.Scheduler.codegen, compile_fx.post_grad_passes
        readers: dict[Any, frozenset[int]] = {}

        @cache
        def calls_of(node: Any) -> frozenset[int]:
            """A node that a pass has made may have no annotation. It then belongs to the call of its inputs."""
            if "call" in node.meta.get("custom", ()):
                return frozenset([node.meta["custom"]["call"]])
            return readers.get(node, frozenset()).union(*map(calls_of, node.all_input_nodes))

        def rewriting(module: Any, *args: Any) -> None:
            for node in module.graph.find_nodes(op="placeholder"):
                notes = [user.meta.get("custom", {}) for user in node.users]
                readers[node] = frozenset(x["call"] for x in notes if "call" in x)
            rewrite(module, *args)

        def watching(self: Any) -> Any:
            for step in (x for fused in self.nodes for x in fused.get_nodes()):
                if not isinstance(step, scheduler.NopKernelSchedulerNode):
                    origins = list(step.node.origins)
                    # A library call's origins also hold the ops that computed its arguments.
                    own = [step.node.origin_node] if step.is_extern() and step.node.origin_node else origins
                    atens = filter(None, (x.meta.get("original_aten") for x in own))
                    ops = frozenset(aten.__name__.partition(".")[0] for aten in atens)
                    note(not step.is_extern(), ops, frozenset().union(*map(calls_of, origins)))
            return generate_code(self)

        with (
            mock.patch.object(scheduler.Scheduler, "codegen", watching),
            mock.patch.object(compile_fx, "post_grad_passes", rewriting),
        ):
            yield
