"""Judges a model, and each call of its submodules alone.

Rounding adds up from layer to layer, so a whole model is allowed a large error, and a small fault can hide in it.
Comparing each layer's output in one run would blame whichever layer comes after the rounding has grown. So each
submodule gets the inputs that it has on the CPU, and is judged against float64 on those same inputs. Children come
before their parents, and the model comes last. The first that fails is therefore the smallest part that is wrong: a
fault in a fusion of two layers is blamed on the module that holds both.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from farm import Backend, Call, Case, Promise
from farm.authoring import CallOutputs, Context, Submodule, describe_error
from farm.authoring.reference_cache import with_cache
from farm.model import Detail, Result, Verdict

from ..evaluate import Evaluator, run_on_backend
from ..judge import reference
from ..judge.excuses import same_as_reference
from ..process.wire import Stage

# A submodule may raise only when it is alone, as when it uses a tensor of its parent's that stays on the CPU.
_ERRORS = ("raised", "build")


class ModelEvaluator:
    """Evaluates one case. `submodules` end with the case's own call."""

    def __init__(
        self,
        backend: Backend,
        context: Context,
        promise: Promise,
        submodules: Sequence[Submodule],
        inflate: Callable[[Case], Call],
        enter: Callable[[Stage], None],
    ) -> None:
        self._thorough = Evaluator(_Unguarded(backend), context, promise)
        self._with_shortcut = _UnlessLikeTheCpu(_Unguarded(backend), context, promise)
        self._submodules = submodules
        self._inflate = inflate
        self._enter = enter

    def result(self, call: Call, before_judging: Callable[[], None]) -> Result:
        *inner, own = self._submodules
        # Those that repeat another, or that raise when alone, are checked only if something after them is wrong.
        postponed: list[Submodule] = []
        unjudged: list[Result] = []
        for submodule in inner:
            result = None if submodule.redundant else self._check(submodule, self._with_shortcut)
            if result is None or result.verdict.reason in _ERRORS:
                postponed.append(submodule)
            elif result.verdict.status == "fail":
                return self._first_failure(postponed, blames_errors=False) or self._blame(submodule, result)
            elif result.verdict.status not in ("pass", "bypassed"):
                unjudged.append(_about(submodule, "was not checked", result))
        self._enter("backend")
        result = self._thorough.result(self._prepared(call), before_judging)
        if result.verdict.status == "fail":
            return self._first_failure(postponed, result.verdict.reason in _ERRORS) or self._blame(own, result)
        if _is_like_the_cpu(result, call):
            return self._wrong_like_the_cpu(inner, call) or result
        return _qualified(result, unjudged) if unjudged and result.verdict.status == "pass" else result

    def _prepared(self, call: Call) -> Call:
        """Entering a stage restarts the supervisor's clock. So its limits are for one run of one submodule."""

        def run_reference(*args: Any) -> Any:
            self._enter("judge")
            return call.function(*args)

        return with_cache(replace(call, reference=run_reference))

    def _check(self, submodule: Submodule, evaluator: Evaluator) -> Result:
        self._enter("inputs")
        try:
            call = self._prepared(self._inflate(submodule.case))
        except Exception as error:  # noqa: BLE001  (its parent's call includes it)
            return Result("", Verdict("unjudged", f"it cannot run alone: {describe_error(error)}"))
        self._enter("backend")
        return evaluator.result(call, partial(self._enter, "judge"))

    def _first_failure(self, submodules: Sequence[Submodule], blames_errors: bool) -> Result | None:
        for submodule in submodules:
            verdict = (result := self._check(submodule, self._with_shortcut)).verdict
            if verdict.status == "fail" and (blames_errors or verdict.reason not in _ERRORS):
                return self._blame(submodule, result)
        return None

    def _wrong_like_the_cpu(self, submodules: Sequence[Submodule], call: Call) -> Result | None:
        """torch's own kernel may be wrong, or the model may depend on its dtype. Either way it helps to know where."""
        for submodule in submodules:
            if _is_like_the_cpu(result := self._check(submodule, self._thorough), call):
                return _about(submodule, "differs from float64", result)
        return None

    def _blame(self, submodule: Submodule, result: Result) -> Result:
        detail = Detail(submodule=submodule.name, submodule_call=self._submodules.index(submodule))
        result = replace(result, verdict=replace(result.verdict, detail=(result.verdict.detail or Detail()) | detail))
        return _about(submodule, "is wrong given right inputs" if submodule.name else "is wrong as a whole", result)


def _about(submodule: Submodule, what: str, result: Result) -> Result:
    """Names the submodule in the message, and calls its outputs as the user would."""
    names = dict(enumerate(submodule.outputs))
    message = re.sub(r"\boutput (\d+)", lambda x: names.get(int(x[1]), x[0]), result.verdict.message, count=1)
    message = f"{submodule.name or 'the model'} ({submodule.description}) {what}: {message}"
    return replace(result, verdict=replace(result.verdict, message=message))


def _qualified(passed: Result, unjudged: Sequence[Result]) -> Result:
    """A model has not passed if one of its calls did not run. If one cannot be judged, its message says so."""
    if missing := next((x for x in unjudged if x.verdict.status == "missing"), None):
        return missing
    others = f" Nor were {len(unjudged) - 1} more." if len(unjudged) > 1 else ""
    return replace(passed, verdict=replace(passed.verdict, message=f"{unjudged[0].verdict.message}.{others}"))


def _is_like_the_cpu(result: Result, call: Call) -> bool:
    return result.verdict.status == "unjudged" and result.verdict.message.startswith(same_as_reference(call))


class _UnlessLikeTheCpu(Evaluator):
    """The judge never fails a user's function for giving the CPU's own bits. So those need no noise budget."""

    def judge(self, call: Call, observed: CallOutputs | BaseException) -> Result:
        if reference.does_the_same(call, observed):
            return Result("", Verdict("pass"))
        return super().judge(call, observed)


class _Unguarded(Backend):
    """A model is judged as a user's function is. But it calls torch's ops, so the backend runs it as it runs those."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.options)
        self._backend = backend
        self.narrows, self.stage = backend.narrows, backend.stage

    def run(self, call: Call, context: Context) -> CallOutputs:
        return run_on_backend(replace(call, custom=False), self._backend, context)

    def earlier_stages(self) -> Sequence[Backend]:
        return list(map(_Unguarded, self._backend.earlier_stages()))

    def control(self, call: Call) -> Backend | None:
        control = self._backend.control(call)
        return control and _Unguarded(control)

    def check_health(self) -> None:
        self._backend.check_health()
