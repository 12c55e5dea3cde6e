"""A user's file of kernels, operators and models, or a folder of such files, as a suite."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from farm import Call, Case, Depth, Group, Kernel, Operator
from farm.authoring import Model, Submodule
from farm.model.errors import UsageError, unknown_name_error
from farm.model.suite_files import implements_operators, kernel_files
from farm.system.user_code import load_file, user_errors

from ..declared import DeclaredSuite
from ..models import VARIANTS, ModelSuite
from .criteria import criteria_of
from .headers import kernel_sources
from .imports import ImportGraph


class FileSuite(DeclaredSuite):
    def __init__(self, name: str, path: Path, modules: Mapping[Path, ModuleType] | None = None) -> None:
        """`modules` are the files to look in, if the caller has imported them. They may then have no kernels."""
        kernels: dict[str, Kernel | Operator] = {}
        models: dict[str, Model] = {}
        origins = {}
        #: For each operator: the Python files among whose globals it is.
        self._files: dict[str, set[Path]] = {}
        for file, module in ({x: load_file(x) for x in kernel_files(path)} if modules is None else modules).items():
            for place, kernel in _declared_in(vars(module)):
                if isinstance(kernel, Model):
                    if models.setdefault(kernel.name, kernel) is not kernel:
                        raise UsageError(f"{file}: another model is called {kernel.name} too. Give one a name=.")
                    continue
                origins[kernel.name] = f"runpy.run_path({str(file)!r}){place}"
                self._files.setdefault(kernel.name, set()).add(file)
                if kernels.setdefault(kernel.name, kernel) is not kernel:
                    raise UsageError(f"{_place(kernel)}: another kernel is called {kernel.name} too. Give one a name=.")
        if not (kernels or models) and modules is None:
            raise UsageError(
                f"{path} has no kernels. Declare one with @farm.kernel, an operator with @farm.operator, "
                "or a model with @farm.model."
            )
        if both := kernels.keys() & models.keys():
            raise UsageError(f"{path}: a kernel and a model are both called {min(both)}. Give one a name=.")
        self._models = ModelSuite(name, models.values())
        self.raw_kernels = {name: kernel for name, kernel in kernels.items() if isinstance(kernel, Kernel)}
        super().__init__(name, kernels.values())
        self.origins = origins
        for kernel in self.raw_kernels.values():
            _require_sources(kernel)
            if kernel.implements and kernel.implements not in (known := {group.op for group in self._op_groups}):
                raise UsageError(f"{_place(kernel)}: {unknown_name_error('operator', kernel.implements, known)}")
        for group in super().groups():
            kernel = kernels[group.op]
            with user_errors(_place(kernel).rpartition(":")[0]):
                points = self.points(group)
            if not (points or (kernel.cases if isinstance(kernel, Operator) else kernel.implements)):
                raise UsageError(f"{_place(kernel)}: no sizes of {kernel.name} satisfy where=. Add sizes=.")

    def groups(self) -> Sequence[Group]:
        return list(dict.fromkeys([*super().groups(), *self._models.groups()]))

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        # A kernel may be named like an ATen op that a model calls.
        declared = super().cases(group, depth, wanted) if group in super().groups() else ()
        return [*declared, *self._models.cases(group, depth, wanted)]

    def inflate(self, case: Case, seed: int) -> Call:
        return self._models.inflate(case, seed) if case.variant in VARIANTS else super().inflate(case, seed)

    def submodules(self, case: Case, seed: int) -> Sequence[Submodule]:
        return self._models.submodules(case, seed)

    @staticmethod
    def preload(path: Path | None) -> None:
        if path and implements_operators(path):
            DeclaredSuite.preload(path)

    def criteria(self) -> dict[str, str]:
        return criteria_of(self._name, self._kernels.values())

    def sources(
        self, backend_code: Sequence[str] = (), all_kernels: Collection[Kernel] = ()
    ) -> dict[str, tuple[str, ...]]:
        """The user's files that each operator depends on. When in doubt, it lists more files or omits the operator.

        `backend_code` has the backend's files and modules, and `all_kernels` the kernels of every suite in the run.
        """
        imports, python, kernels = ImportGraph(), self._python_files(), self.raw_kernels
        shared = [
            x for name in backend_code for x in ([Path(name)] if name.endswith(".py") else imports.of_module(name))
        ]
        # A torch operator or a test may call an extension that was built from any kernel's sources.
        built = kernel_sources(*{*all_kernels, *kernels.values()})
        closures = {files: imports.closure([*files, *shared]) for files in set(map(frozenset, python.values()))}
        sources = {}
        # A model's weights may come from any file, so its cases are never left out.
        of_models = {group.op for group in self._models.groups()}
        for op, files in (pair for pair in python.items() if pair[0] not in of_models):
            code, native = closures[frozenset(files)], kernel_sources(kernels[op]) if op in kernels else built
            if code is not None and native is not None:
                sources[op] = tuple(sorted(map(str, code | native)))
        return sources

    def _python_files(self) -> Mapping[str, set[Path]]:
        """The files that define each operator."""
        return self._files


def _declared_in(namespace: dict[str, object]) -> Iterator[tuple[str, Kernel | Operator | Model]]:
    """The kernels, operators and models among a module's globals, alone or in a list, each with its subscript."""
    for name, value in list(namespace.items()):
        items = {f"[{n}]": x for n, x in enumerate(value)} if isinstance(value, (list, tuple)) else {"": value}
        yield from ((f"[{name!r}]{index}", x) for index, x in items.items() if isinstance(x, (Kernel, Operator, Model)))


def _place(declared: Kernel | Operator) -> str:
    functions = [declared.launcher] if isinstance(declared, Kernel) else [declared.function, declared.reference]
    codes = (function.__code__ for function in functions if hasattr(function, "__code__"))
    return next((f"{code.co_filename}:{code.co_firstlineno}" for code in codes), f"{declared.name}:1")


def _require_sources(kernel: Kernel) -> None:
    """A source that is missing for one language matters only there. If all are, the file is broken."""
    missing = [[path for path in target.sources if not path.is_file()] for target in kernel.targets.values()]
    if all(missing):
        raise UsageError(f"{_place(kernel)}: the source {missing[0][0]} of kernel {kernel.name} does not exist.")
