"""A folder of tasks and candidates in KernelBench's format, as a suite. Each candidate is one operator."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from farm import Call, Case, Depth, Group, Suite, Unsupported
from farm.model.suite_files import kernelbench_pairs
from farm.model.verification import Scope, TaskSpec

from .candidate import Candidate
from .pair import Pair
from .task import TaskCalls


class PairSuite(Suite):
    def __init__(self, name: str, path: Path) -> None:
        pairs = kernelbench_pairs(path)
        shared = [task for task in pairs.values() if list(pairs.values()).count(task) > 1]
        tasks = {file: TaskCalls(TaskSpec(file), keeps_calls=file in shared) for file in dict.fromkeys(pairs.values())}
        self._files = {Group(name, _op_name(x, path), tasks[task].dtype): (x, tasks[task]) for x, task in pairs.items()}
        self._pairs: dict[Group, Pair] = {}

    def groups(self) -> Sequence[Group]:
        return list(self._files)

    def cases(self, group: Group, depth: Depth, wanted: Callable[[str], bool]) -> Sequence[Case]:
        return [planned.case for planned in self._pair(group).plan(depth).cases]

    def inflate(self, case: Case, seed: int) -> Call:
        if case != case.group.placeholder():
            return self._pair(case.group).inflate(case, seed)
        # Its cases could not be listed. Unless the task is at fault, this meets the candidate's error as a call.
        file, task = self._files[case.group]
        _ = task.space

        def list_again() -> None:
            self._pair(case.group).plan("quick")
            raise Unsupported(f"the cases of {file.name} could not be listed")

        return Call(case.op, case.dtype, list_again, (), reference=tuple)

    def _pair(self, group: Group) -> Pair:
        if group not in self._pairs:
            file, task = self._files[group]
            if not any(self._files[other][1] is task for other in self._pairs):
                self._forget_references()
            self._pairs[group] = pair = Pair(task, Candidate(lambda: file, task, Scope()), group)
            pair.for_scripts = True
        return self._pairs[group]

    def _forget_references(self) -> None:
        """Only the task at hand keeps its references, so that memory does not grow with the folder."""
        for _, task in self._files.values():
            task.forget_calls()


def _op_name(file: Path, root: Path) -> str:
    relative = file.name if file == root else os.path.relpath(file, root)
    return re.sub(r"[^\w.-]", "_", relative.removesuffix(".py").replace(os.sep, "."))
