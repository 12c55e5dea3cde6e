"""Lists the public interface of the installed farm, as users can discover it: a line for each thing to rely on.

`python -m tests.released.interface` prints it.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
import tempfile

import httpx
import yaml

import farm
from farm import authoring
from tests import command
from tests.web.serving import served


def interface():
    with tempfile.TemporaryDirectory() as folder:
        return {*_python(), *_commands(folder), *_routes(folder), *_pytest_options(folder), *_action()}


def _python():
    exported = {name: getattr(farm, name) for name in farm.__all__}
    exported |= {f"authoring.{name}": getattr(authoring, name) for name in authoring.__all__}
    for name, value in exported.items():
        yield f"python farm.{name}"
        if inspect.isfunction(value) or dataclasses.is_dataclass(value) or value is farm.Task:
            yield from _parameters(name, value)
        for member, attribute in inspect.getmembers(value) if inspect.isclass(value) else ():
            if not (member.startswith("_") or hasattr(Exception, member) or _is_of_str(value, member)):
                yield f"python farm.{name}.{member}"
                if inspect.isfunction(attribute):
                    yield from _parameters(f"{name}.{member}", attribute)


def _is_of_str(cls, member):
    return issubclass(cls, str) and hasattr(str, member)


def _parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"position {position}"
        yield f"python farm.{name}({parameter.name}) {place}"
        if parameter.default is not parameter.empty:
            yield f"python farm.{name}({parameter.name}) optional"


def _commands(folder, *words):
    text, _, subcommands = command.farm(folder, *words, "--help").stdout.partition("\nCommands:\n")
    name = " ".join(["command farm", *words])
    yield name
    for flags in re.findall(r"(?m)^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)", text):
        yield from (f"{name} {flag}" for flag in re.split(", | / ", flags))
    for subcommand in re.findall(r"(?m)^  (\S+)", subcommands):
        yield from _commands(folder, *words, subcommand)


def _routes(folder):
    with served(folder) as address:
        described = httpx.get(f"{address}/api/openapi.json", trust_env=False).json()
        httpx.get(f"{address}/healthz", trust_env=False).raise_for_status()
    yield "route /healthz"
    for path, methods in described["paths"].items():
        if "stable" in methods["get"].get("tags", ()):
            yield f"route {path}"
            yield from (f"route {path}?{parameter['name']}" for parameter in methods["get"]["parameters"])


def _pytest_options(folder):
    text = subprocess.check_output([sys.executable, "-m", "pytest", "--help"], cwd=folder, text=True)
    return (f"pytest {option}" for option in re.findall(r"(?m)^  (--farm-[\w-]+)", text))


def _action():
    action = yaml.safe_load((command.ROOT / "action.yml").read_text())
    return (f"action {part} {name}" for part in ("inputs", "outputs") for name in action[part])


if __name__ == "__main__":
    print(*sorted(interface()), sep="\n")
