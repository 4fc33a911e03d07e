"""Judges devices on random kernels, and prints the seed and source of each mismatch and then a summary.

python tests/kernel_generator.py --device cpu --seeds 0:500 --jobs 2 [--shrink]
python tests/kernel_generator.py --judge cpython --device cpu ref --seeds 0:500 --jobs 2 [--shrink]
"""

import argparse
import functools
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from generator import against_cpython, against_ref, integer_kernels, mixed_kernels
from generator.processes import judge_apart
from generator.shrinking import shrink

JUDGES = {
    "ref": (mixed_kernels.source, against_ref.judge),
    "cpython": (integer_kernels.source, against_cpython.judge),
}
MOST_SEEDS_A_PROCESS = 160


def shrunk(judge, text, device):
    """A smaller module with the same verdict, and that verdict."""

    def verdict(text, seconds):
        [([found], _)] = judge_apart(judge, [text], [device], seconds)
        return found

    start = time.monotonic()
    name = verdict(text, 60).name
    seconds = min(2 + 2 * (time.monotonic() - start), 20)  # A cut may leave a loop without an end.
    text = shrink(text, lambda cut: verdict(cut, seconds).name == name)
    return text, verdict(text, 60)


def examine(options, seeds):
    """For each seed: its verdicts, its count of work-items, and the report of its mismatch or None."""
    source, judge = JUDGES[options.judge]
    texts, results = [source(seed) for seed in seeds], []
    for seed, text, (verdicts, items) in zip(seeds, texts, judge_apart(judge, texts, options.device), strict=True):
        wrong = [(device, its) for device, its in zip(options.device, verdicts, strict=True) if not its.agreed]
        report = None
        if wrong:
            device, verdict = wrong[0]
            if options.shrink:
                text, verdict = shrunk(judge, text, device)
            heading = f"seed {seed}: " + "; ".join(f"{device} {its.name}" for device, its in wrong)
            report = "".join(f"# {line}\n" for line in [heading, *verdict.detail.splitlines()]) + text
        results.append((seed, verdicts, items, report))
    return results


def print_counts(title, counts):
    if counts:
        print(title, *(f"{count:9,}  {name}" for name, count in counts.most_common()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--judge", choices=JUDGES, default="ref", help="ref: the whole language; cpython: integers")
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--seeds", default="0:100", metavar="A:B", help="from A up to, but not including, B")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="cut each mismatch down before printing it")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    source, judge = JUDGES[options.judge]
    judge(source(0), ["ref"])  # The processes that follow inherit the imports. No other runtime may start before them.
    batches = options.jobs * -(-len(seeds) // (options.jobs * MOST_SEEDS_A_PROCESS))
    kernels, items, wrong = {device: Counter() for device in options.device}, Counter(), []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for batch in pool.map(functools.partial(examine, options), [seeds[k::batches] for k in range(batches)]):
            for seed, verdicts, its_items, report in batch:
                items += its_items
                for device, verdict in zip(options.device, verdicts, strict=True):
                    kernels[device][verdict.name if verdict.agreed else f"MISMATCH: {verdict.name}"] += 1
                if report:
                    wrong.append(seed)
                    print(report, flush=True)
    print_counts("Work-items, by what a device must give:", items)
    for device, counts in kernels.items():
        print_counts(f"Kernels on {device}:", counts)
    print(f"{len(wrong)} of {len(seeds)} kernels disagree with {options.judge}", *sorted(wrong)[:40])
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
