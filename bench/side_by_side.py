#!/usr/bin/env python3
"""Trains the same batches on the CPU with asrtrain and with tuned NeMo, and prints a Markdown table.

docs/performance.md explains the method.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import runs
from workloads import PRECISIONS, WORKLOADS

MOST_OTHER_CORES = 0.2
ROWS = [f"{name}-{precision}" for precision in PRECISIONS for name in WORKLOADS]


@dataclass
class Result:
    row: str
    peak_speed: float  # the audio-seconds a second that the GEMM peak would give
    planned_bytes: int
    ours: runs.Run
    nemo: runs.Run | None
    nemo_precision: str
    nemo_peak_speed: float

    def other_cores(self) -> float:
        return max(run.process.other_cores for run in (self.ours, self.nemo) if run)

    def cells(self) -> dict[str, str]:
        ours, nemo = self.ours, self.nemo
        cells = {
            "Workload": self.row,
            "asrtrain, audio-s/s": f"{ours.speed():.1f}",
            "NeMo, audio-s/s": nemo and f"{nemo.speed():.1f}",
            "NeMo's precision": nemo and self.nemo_precision,
            "Ratio": nemo and f"{ours.speed() / nemo.speed():.2f}x",
            "Share of peak": f"{ours.speed() / self.peak_speed:.0%}",
            "NeMo's share": nemo and f"{nemo.speed() / self.nemo_peak_speed:.0%}",
            "Memory, GB": f"{ours.process.peak_bytes / 1e9:.2f}",
            "Planned": f"{self.planned_bytes / 1e9:.2f} ({self.planned_bytes / ours.process.peak_bytes - 1:+.1%})",
            "NeMo's memory": nemo and f"{nemo.process.peak_bytes / 1e9:.2f}",
            "Cores used by others": f"{self.other_cores():.2f}",
        }
        return {title: cell for title, cell in cells.items() if cell}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True, metavar="MANIFEST", help="Korean speech, with durations")
    parser.add_argument("--nemo-python", type=Path, metavar="PATH", help="a Python with NeMo; without it, no NeMo")
    parser.add_argument("--asrtrain", type=Path, default=runs.HERE.parent / "build/asrtrain", metavar="PATH")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all that this CPU has")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides, for both trainers")
    parser.add_argument("--verbose", action="store_true", help="show asrtrain's messages, such as its profile")
    return parser.parse_args()


def gemm_peak(work: Path) -> dict[str, float]:
    """GFLOP/s at each precision that the CPU has instructions for."""
    runs.measure("cc", "-O2", "-march=native", "-fopenmp", runs.HERE / "peak.c", "-o", work / "peak")
    return dict(json.loads(runs.measure(work / "peak").output))


def seconds_to_step_1(asrtrain: Path, overrides: list[str], checkpoint: Path, folder: Path) -> float:
    """From the start of the process. Step 1 ends when its row of metrics is written."""
    one_step = [*overrides, runs.path_override("init_from_nemo_model", checkpoint), "trainer.max_steps=1"]
    start = time.time()
    (step,) = runs.run_asrtrain(asrtrain, one_step, folder).steps
    return float((folder / "metrics.jsonl").stat().st_mtime - start - step["step_seconds"])


def print_table(results: list[Result]) -> None:
    titles = list(results[0].cells())
    for cells in titles, ["---"] + ["--:"] * (len(titles) - 1), *(result.cells().values() for result in results):
        print("|", " | ".join(cells), "|")
    print()
    if ratios := [result.ours.speed() / result.nemo.speed() for result in results if result.nemo]:
        print(f"- Geometric mean: {statistics.geometric_mean(ratios):.2f}x tuned NeMo.")
    if busy := [result.row for result in results if result.other_cores() > MOST_OTHER_CORES]:
        print(f"- **The machine was busy, so discard {', '.join(busy)}.**")


def cpu_name() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return ", ".join(f"{key} {fields[key]}" for key in ("model name", "cpu family", "model") if key in fields)


def benchmark(arguments: argparse.Namespace, work: Path) -> None:
    asrtrain, python = arguments.asrtrain, arguments.nemo_python
    clips = runs.hangul_clips(arguments.speech)
    peak = gemm_peak(work)
    rows = [row for row in arguments.rows if row.endswith("fp32") or peak.keys() & {"bf16", "int16"}]
    if not clips or not rows:
        sys.exit("this CPU has no bf16 instructions" if clips else f"{arguments.speech} has no line of Hangul alone")
    results: list[Result] = []
    start_up = None
    for row in rows:
        print(f"running {row}", file=sys.stderr)
        name, precision = row.rsplit("-", 1)
        overrides = [*runs.prepare(asrtrain, row, clips, work), *arguments.set]
        plan = runs.plan(asrtrain, overrides)
        ours = runs.run_asrtrain(asrtrain, overrides, work / row)
        if arguments.verbose:
            print(ours.process.log, file=sys.stderr)
        # Without bf16 instructions, NeMo is far quicker in fp32.
        nemo_precision = precision if precision in peak else "fp32"
        for_nemo = [*overrides, f"trainer.precision={PRECISIONS[nemo_precision]}"]
        nemo = runs.run_peer(python, "nemo", for_nemo, work / "nemo.jsonl") if python else None
        if name == "large" and not start_up:
            seconds = seconds_to_step_1(asrtrain, overrides, work / row / "checkpoints/bench.nemo", work / "start")
            start_up = f"- Step 1 starts after {seconds:.1f} s, from a {plan['parameters'] / 1e6:.0f}M checkpoint."
        shutil.rmtree(work / row)
        gigaflop = WORKLOADS[name].gigaflop
        # Where the bf16 instructions are the slower ones, as on Intel's cores, bf16 is best widened to fp32.
        speeds = {"fp32": peak["fp32"] / gigaflop, "bf16": max(peak.values()) / gigaflop}
        planned = plan["memory"]["total_bytes"]
        results.append(Result(row, speeds[precision], planned, ours, nemo, nemo_precision, speeds[nemo_precision]))

    print_table(results)
    if start_up:
        print(start_up)
    print(f"- {plan['device']}: {cpu_name()}.")
    print(f"- GEMM peak, GFLOP/s: {', '.join(f'{rate:.0f} in {name}' for name, rate in peak.items())}.")
    if nemo:
        print(f"- Peer: {nemo.process.output.strip()}.")


def main() -> None:
    arguments = parse_arguments()
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    with tempfile.TemporaryDirectory() as work:
        benchmark(arguments, Path(work))


if __name__ == "__main__":
    main()
