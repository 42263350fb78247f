"""Checks the intervals of `asrtrain eval` against SciPy's bootstrap, on errors that are counted here.

    asrtrain eval --model A --model B --manifest dev.json --output both.json --json > result.json
    python bench/intervals.py both.json result.json

It needs SciPy, and references that are scored as they are written.
"""

import json
import sys
from pathlib import Path
from typing import Any

from levenshtein import edit_distance
from scipy.stats import bootstrap


def difference(first: Any, second: Any, lengths: Any, axis: int = -1) -> Any:
    return (second.sum(axis) - first.sum(axis)) / lengths.sum(axis)


def main() -> None:
    lines = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    comparison = json.loads(Path(sys.argv[2]).read_text())["comparison"]
    for measure in "wer", "cer":
        columns = []
        for line in lines:
            words = [line[key].split() for key in ("text", "pred_text", "pred_text_2")]
            text, first, second = words if measure == "wer" else map(" ".join, words)
            columns.append((edit_distance(text, first), edit_distance(text, second), len(text)))
        data = tuple(zip(*columns, strict=True))
        result = bootstrap(data, difference, paired=True, method="percentile", n_resamples=100_000, batch=5000, rng=1)
        low, high = result.confidence_interval
        ours = comparison[measure]["differences"][0]
        print(f"{measure}: {ours['low']:+.3%} to {ours['high']:+.3%}; SciPy has {low:+.3%} to {high:+.3%}")


if __name__ == "__main__":
    main()
