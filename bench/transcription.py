#!/usr/bin/env python3
"""Times `asrtrain transcribe` beside Transformers on one manifest, and prints a Markdown table.

Run it with a Python that has transformers, torch and soundfile. docs/performance.md explains the method.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import runs

BATCH_SIZE = 16


def timed(work: Callable[[], list[str]]) -> tuple[float, list[str]]:
    start = time.monotonic()
    texts = work()
    return time.monotonic() - start, texts


def by_transformers(name: str, clips: list[runs.Row]) -> Callable[[], list[str]]:
    """The model is loaded beforehand, and gets batches of like length."""
    import soundfile
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.ParakeetForTDT.from_pretrained(name, dtype=torch.float32).eval()
    order = sorted(range(len(clips)), key=lambda i: clips[i]["duration"])

    def transcribe() -> list[str]:
        texts: dict[int, str] = {}
        for batch in (order[i : i + BATCH_SIZE] for i in range(0, len(order), BATCH_SIZE)):
            audio = [soundfile.read(clips[i]["audio_filepath"], dtype="float32")[0] for i in batch]
            with torch.inference_mode():
                ids = model.generate(**processor(audio, sampling_rate=16000, return_tensors="pt")).sequences
            texts |= zip(batch, processor.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [texts[i].strip() for i in range(len(clips))]

    return transcribe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="16 kHz speech, with durations")
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3", help="a TDT in Transformers' format")
    parser.add_argument("--asrtrain", type=Path, default=runs.HERE.parent / "build/asrtrain", metavar="PATH")
    parser.add_argument("--precisions", nargs="+", default=["32", "bf16", "int8"])
    parser.add_argument("--repeats", type=int, default=3, help="the quickest counts; default: 3")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    folder = arguments.manifest.resolve().parent
    clips = [c | {"audio_filepath": folder / c["audio_filepath"]} for c in runs.read_rows(arguments.manifest)]

    def by_asrtrain(*words: str | Path) -> Callable[[], list[str]]:
        command = arguments.asrtrain, "transcribe", "--model", arguments.model, *words
        return lambda: runs.measure(*command).output.splitlines()

    first, _ = min(timed(by_asrtrain(clips[0]["audio_filepath"])) for _ in range(5))
    works = {"Transformers, fp32": by_transformers(arguments.model, clips)}
    for precision in arguments.precisions:
        works[f"asrtrain, {precision}"] = by_asrtrain(
            "--manifest", arguments.manifest, f"trainer.precision={precision}"
        )
    # They take turns, so that a change in the host's speed falls on all.
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(arguments.repeats)]
    results = {name: min(trials[name] for trials in rounds) for name in works}
    peer_seconds, peer_texts = results["Transformers, fp32"]
    print("| Program | Seconds | Ratio | Transcripts as Transformers' |\n|---|--:|--:|--:|")
    for name, (seconds, texts) in results.items():
        same = sum(ours == theirs for ours, theirs in zip(texts, peer_texts, strict=True))
        print(f"| {name} | {seconds:.1f} | {peer_seconds / seconds:.2f}x | {same} of {len(clips)} |")
    print(f"\nOne clip of {clips[0]['duration']:.1f} s, from the start of the process: {first:.2f} s.")


if __name__ == "__main__":
    main()
