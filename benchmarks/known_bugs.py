"""Whether a deep run of the operator finds each of twelve bugs of torch 2.13.0, and how short its script is.

Usage: python benchmarks/known_bugs.py [NAME ...]

The run is given only the operator. The second query then picks the bug's own kind from what failed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUGS = {
    "fmod": ("ops", "cpu", "fmod", "dtype:float32 values:range"),
    "avg_pool3d": ("ops", "cpu", "nn.functional.avg_pool3d", "dtype:float32 variant:out layout:stepped"),
    "group_norm": ("ops", "cpu", "nn.functional.group_norm", "dtype:float32 layout:channels_last values:large_mean"),
    "log_softmax": ("ops", "cpu", "log_softmax", "dtype:float16 shape:long reason:values"),
    "avg_pool2d": ("ops", "onednn", "nn.functional.avg_pool2d", "dtype:float32 case:*ceil_mode=True* values:uniform"),
    "argmax": ("graphs", "inductor", "argmax", "case:*/t.a+*argmax.v2/*"),
    "copy": ("graphs", "inductor", "copy_", "case:*assign.a.b+mul_.b/*"),
    "remainder": ("ops", "inductor", "remainder", "dtype:float32 values:inf,wide,range"),
    "expm1": ("ops", "inductor", "expm1", "dtype:float32 values:tiny"),
    "ldexp": ("ops", "inductor", "ldexp", "args:mixed reason:dtype"),
    "nansum": ("ops", "meta", "nansum", "args:dim reason:shape"),
    "conv1d": ("ops", "meta", "nn.functional.conv1d", "reason:not-raised case:*groups=2*"),
}


def farm(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", "farm", *arguments], cwd=folder, capture_output=True, text=True)
    return done.stdout


def measure(folder, suite, backend, op, kind):
    start = time.perf_counter()
    farm(folder, "run", suite, "-b", backend, "-q", f"op:{op}", "--depth", "deep")
    seconds = time.perf_counter() - start
    total = sum(json.loads(farm(folder, "runs", "--format", "jsonl").splitlines()[0])["backends"][backend].values())
    failing = farm(folder, "results", "-q", f"status:fail {kind}", "--format", "jsonl").splitlines()
    if not failing:
        return f"{total:,} cases in {seconds:.0f} s: not found"
    case = min(map(json.loads, failing), key=lambda result: result["axes"]["size"])["case"]
    script = farm(folder, "repro", case, "-b", backend, "--budget", "30")
    Path(folder, "bug.py").write_text(script)
    fails = subprocess.run([sys.executable, "-I", "bug.py"], cwd=folder, capture_output=True).returncode
    outcome = f"a script of {len(script.splitlines())} lines" if fails else "no script that fails"
    return f"{total:,} cases in {seconds:.0f} s: {len(failing)} of its kind fail, and {outcome}\n{script}"


def main(names):
    for name in names or BUGS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name} on {BUGS[name][1]}, {measure(folder, *BUGS[name])}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
