"""On generated histories, a check's exit code is what running everything on both checkouts gives."""

import random
from pathlib import Path

import pytest

from tests.farm.small_project import CRASHES, FAILS, PASSES, SETTINGS, SKIPS, collected, project_in

SUITES = ("a/tests", "b/tests", "more")
# Most are harmless, so that one edit decides the exit code.
BODIES = [PASSES, PASSES, PASSES, FAILS, SKIPS, CRASHES, "assert False\n", "skip()\n"]
NEEDS = ["", "", "read('golden')\n", "read('library/value')\n"]
FIXED = {
    "a/tests/test_library.py": "value = read('library/value')\ndef test(): assert value == 'right'\n",
    # The user builds `built` by hand, so the base's checkout can get only the change's.
    "more/test_built.py": "def test(): assert read('built') == 'right'\n",
    "b/tests/test_steady.py": PASSES,
    "farm.toml": SETTINGS,
    ".gitignore": "golden\nbuilt\n",
    "golden": "data",
    "source": "right",
}
GRAVITY = {"fail": 1, "crash": 2}


class History:
    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        ignore = self.random.choice(["none", "dirty", "all"])
        self.library = project.add_submodule("library", {"value": "right"}, ignore)
        self.stored = set()
        project.write(FIXED | {f"{suite}/test_{n}.py": self.a_test() for suite in SUITES for n in range(2)})
        self.commit()

    def a_test(self):
        return self.random.choice(NEEDS) + self.random.choice(BODIES)

    def edit(self, committed=True):
        project, choice = self.project, self.random.choice
        what = choice(["test"] * 4 + ["removal", "library", "source", "readme"])
        there = sorted(project.folder.glob("**/test_[0-9].py"))
        if what == "test":
            project.write({f"{choice(SUITES)}/test_{choice('012')}.py": self.a_test()})
        elif what == "removal":
            choice(there).unlink()
        elif what == "library":
            (self.library.folder / "value").write_text(choice(["right", "wrong"]))
            if committed:
                self.library.commit({})
        else:
            project.write({"source": "wrong"} if what == "source" else {"README.md": str(self.random.random())})
        self.build()

    def build(self):
        self.project.write({"built": (self.project.folder / "source").read_text()})

    def commit(self):
        self.build()
        self.project.git("add", "--force", "library")
        self.project.commit({})

    def store_runs(self):
        for _ in range(self.random.choice([0, 1, 1, 2])):
            suites = self.random.sample(SUITES, self.random.choice([1, 2, 3]))
            query = self.random.choice([[], [], [], ["-case:*test_0*"]])
            self.project.run(*suites, backends=[self.random.choice(["cpu", "mine"])], query=query)
            self.stored.update(() if query else suites)

    def statuses(self, needing=""):
        """By file and name, for the tests whose text holds `needing`."""
        root = self.project.folder
        found = (each for suite in SUITES for each in collected(root, root / suite, suite).items())
        return {
            (file.relative_to(root).as_posix(), case.op): run().status
            for case, (file, run) in found
            if needing in file.read_text()
        }


def broken(before, after):
    stopped = {case for case, status in before.items() if status == "pass" and after.get(case) != "pass"}
    return stopped | {case for case, x in after.items() if GRAVITY.get(x, 0) > GRAVITY.get(before.get(case), 0)}


@pytest.mark.parametrize("seed", range(40))
def test_the_exit_code_is_that_of_running_everything_on_both_checkouts(tmp_path, seed):
    with project_in(tmp_path) as project:
        history = History(project, seed)
        chance = history.random.random
        history.store_runs()
        for _ in range(history.random.choice([0, 1, 1, 2])):
            history.edit()
            history.edit()
            history.commit()
            if chance() < 0.3:
                history.store_runs()
        before = history.statuses()
        # If such a test is unwell on the base, an ignored file that the change made may be the cause.
        needy = history.statuses("read('golden')") | history.statuses("read('built')")
        unknowable = {case for case, status in needy.items() if status != "pass"}
        project.git("switch", "--create", "change")
        if chance() < 0.3:
            project.git("switch", "main")
            project.commit({"b/tests/test_steady.py": FAILS})
            project.run(*SUITES)
            project.git("switch", "change")
        committed = chance() < 0.7
        history.edit(committed)
        if committed:
            history.commit()
        expected = broken(before, history.statuses())

        inherits = history.stored == set(SUITES) and chance() < 0.7
        report = project.check(
            *() if inherits else SUITES, backends=[] if inherits else ["cpu"], changed=chance() < 0.5
        )

    paths = report.diff.head.selection.suite_paths

    def key(case):
        return f"{Path(paths[case.suite]).relative_to(project.folder)}/{case.op.partition('.')[0]}.py", case.op

    blamed = {key(change.pair.case) for change in report.diff.blamed}
    assert expected <= blamed <= expected | unknowable
    assert report.exit_code() in ([1] if blamed else [0, 3] if unknowable else [0])
