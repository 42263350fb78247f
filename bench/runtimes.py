#!/usr/bin/env python3
"""Runs a model's exports in other runtimes, beside asrtrain. Start it with a Python that has those runtimes.

    bench/runtimes.py compare MODEL MANIFEST FOLDER FORM ...
    bench/runtimes.py time MODEL MANIFEST FOLDER FORM ... [KEY=VALUE ...]

A FORM is onnx-asr, sherpa-onnx or transformers, and the first two may end in -int8. Each is exported to FOLDER/FORM
unless it is there already, and transcripts are kept in FOLDER too. The clips must be whole files of 16 kHz, mono.

`compare` counts the transcripts that are asrtrain's, and gives error rates without case or punctuation. `time` runs
`asrtrain transcribe`, with the overrides, and each form in a process of its own. Both use OMP_NUM_THREADS threads.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import soundfile
from levenshtein import edit_distance

ASRTRAIN = os.environ.get("ASRTRAIN", str(Path(__file__).resolve().parents[1] / "build/asrtrain"))
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
BATCH = 8  # clips of like length

Recogniser = Callable[[list[Any]], list[str]]


def load_onnx_asr(folder: Path, int8: bool) -> Recogniser:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    kind = json.loads((folder / "config.json").read_text())["model_type"]
    model = onnx_asr.load_model(kind, folder, quantization="int8" if int8 else None, sess_options=options)
    return lambda clips: list(model.recognize(clips))


def load_sherpa_onnx(folder: Path, int8: bool) -> Recogniser:
    """For a transducer that takes whole utterances."""
    import sherpa_onnx

    files = {name: f"{folder}/{name}{'.int8' * int8}.onnx" for name in ("encoder", "decoder", "joiner")}
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        **files, tokens=f"{folder}/tokens.txt", model_type="nemo_transducer", num_threads=THREADS
    )

    def recognise(clips: list[Any]) -> list[str]:
        streams = [recognizer.create_stream() for _ in clips]
        for stream, samples in zip(streams, clips, strict=True):
            stream.accept_waveform(16000, samples)
        recognizer.decode_streams(streams)
        return [stream.result.text for stream in streams]

    return recognise


def load_transformers(folder: Path, _: bool) -> Recogniser:
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", model=str(folder), device="cpu")
    return lambda clips: [result["text"] for result in pipeline(clips, batch_size=BATCH)]


LOADERS = {"onnx-asr": load_onnx_asr, "sherpa-onnx": load_sherpa_onnx, "transformers": load_transformers}


def transcribe(folder: Path, paths: Sequence[str]) -> list[str]:
    """With the export in that folder, whose name is its form."""
    runtime = folder.name.removesuffix("-int8")
    recognise = LOADERS[runtime](folder, runtime != folder.name)
    clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
    order = sorted(range(len(clips)), key=lambda i: len(clips[i]))
    texts: dict[int, str] = {}
    for first in range(0, len(order), BATCH):
        batch = order[first : first + BATCH]
        texts.update(zip(batch, recognise([clips[i] for i in batch]), strict=True))
    # Transformers must join jamo by itself.
    return [texts[i] if runtime == "transformers" else unicodedata.normalize("NFC", texts[i]) for i in sorted(texts)]


def exported(model: str, folder: Path) -> Path:
    runtime = folder.name.removesuffix("-int8")
    if not folder.exists():
        options = ["--int8"] * (runtime != folder.name)
        subprocess.run(
            [ASRTRAIN, "export", "--model", model, "--format", runtime, *options, "--output", folder], check=True
        )
    return folder


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def audio_paths(manifest: Path) -> list[str]:
    return [str(manifest.parent / line["audio_filepath"]) for line in read_lines(manifest)]


def plain_words(text: str) -> list[str]:
    return "".join(" " if unicodedata.category(c)[0] == "P" else c for c in text.lower().replace("'", "")).split()


def error_rate(references: list[str], texts: list[str], units: Callable[[list[str]], Sequence[str]]) -> float:
    pairs = [(units(plain_words(r)), units(plain_words(t))) for r, t in zip(references, texts, strict=True)]
    return sum(edit_distance(r, t) for r, t in pairs) / sum(len(r) for r, _ in pairs)


def compare(model: str, manifest: Path, folder: Path, forms: list[str]) -> None:
    own_path = folder / f"{manifest.stem}.asrtrain.json"
    if not own_path.exists():
        command = [ASRTRAIN, "eval", "--model", model, "--manifest", str(manifest), "--output", str(own_path)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    own = [line["pred_text"] for line in read_lines(own_path)]
    references = [line["text"] for line in read_lines(manifest)]

    def show(name: str, texts: list[str]) -> None:
        same = sum(a.split() == b.split() for a, b in zip(own, texts, strict=True))
        rates = [
            error_rate(references, texts, list),
            error_rate(references, texts, " ".join),
            error_rate(own, texts, " ".join),
        ]
        print(f"| {name} | {same} of {len(own)} | " + " | ".join(f"{rate:.2%}" for rate in rates) + " |", flush=True)

    print("| Runtime | asrtrain's transcript | WER | CER | CER against asrtrain |\n|---|---|---|---|---|")
    show("asrtrain", own)
    for form in forms:
        path = folder / f"{manifest.stem}.{form}.json"
        if not path.exists():
            texts = transcribe(exported(model, folder / form), audio_paths(manifest))
            path.write_text(json.dumps(texts, ensure_ascii=False, indent=0))
        show(form, json.loads(path.read_text()))


def seconds_of(command: list[str]) -> tuple[float, float]:
    """On the wall, and on all cores."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": str(THREADS)})
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_forms(model: str, manifest: Path, folder: Path, words: list[str]) -> None:
    """A run over the first clip alone warms the file cache, and a second one stands for the cost of starting."""
    paths = audio_paths(manifest)
    audio = sum(soundfile.info(path).duration for path in paths[1:])
    commands = {"asrtrain": [ASRTRAIN, "transcribe", "--model", model, *(word for word in words if "=" in word)]}
    for form in (word for word in words if "=" not in word):
        commands[form] = [sys.executable, __file__, "transcribe", str(exported(model, folder / form))]
    print(f"Threads: {THREADS}\n\n| Runtime | One clip | All clips | On all cores | Times real time, once started |")
    print("|---|---|---|---|---|")
    for name, command in commands.items():
        _, (start, _), (wall, cpu) = (seconds_of(command + clips) for clips in (paths[:1], paths[:1], paths))
        print(f"| {name} | {start:.1f} s | {wall:.1f} s | {cpu:.1f} s | {audio / (wall - start):.1f} |", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["transcribe"]:  # the process that `time` measures
        print(*transcribe(Path(sys.argv[2]), sys.argv[3:]), sep="\n")
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["compare", "time"])
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("forms", nargs="+")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    run = compare if arguments.mode == "compare" else time_forms
    run(arguments.model, arguments.manifest, arguments.folder, arguments.forms)


if __name__ == "__main__":
    main()
