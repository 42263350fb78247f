"""Measures one round of self-labelling: self_labelling.py ASRTRAIN WORK TRAIN_MANIFEST DEV_MANIFEST

A quarter of the training clips keep their text. A model trained on those labels the others, by beam search with an
n-gram model of that text, and a second one trains on both for as many steps. Both are scored greedily.
A step whose result is in WORK is not done again.
"""

import json
import random
import sys
from pathlib import Path

import runs
from recordings import clips_of

CONFIG = Path(__file__).with_suffix(".yaml")
KEPT_PERCENT = "75"
INT8 = "trainer.precision=int8"
BEAM = "model.decoding.strategy=beam", "model.decoding.beam.beam_size=8"


def train(asrtrain: Path, folder: Path, vocabulary: Path, *manifests: Path) -> Path:
    model = folder / "checkpoints/korean.nemo"
    if not model.exists():
        data = f"model.train_ds.manifest_filepath={json.dumps(list(map(str, manifests)))}"
        paths = (
            runs.path_override("model.tokenizer.dir", vocabulary),
            runs.path_override("exp_manager.explicit_log_dir", folder),
        )
        runs.measure(asrtrain, "--config", CONFIG, data, *paths)
    return model


def main(asrtrain: Path, work: Path, manifest: Path, dev: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    clips = clips_of(manifest)
    random.Random(1).shuffle(clips)
    quarter = len(clips) // 4
    written = runs.write_rows(work / "written.json", clips[:quarter])
    bare = runs.write_rows(work / "bare.json", ({"audio_filepath": c["audio_filepath"]} for c in clips[quarter:]))
    vocabulary, labels = work / "jamo", work / "labels.json"
    runs.measure(asrtrain, "tokenizer", "--manifest", written, "--type", "jamo", "--output", vocabulary)

    first = train(asrtrain, work / "first", vocabulary, written)
    if not labels.exists():
        runs.measure(asrtrain, "lm", "--model", first, "--text", written, "--output", work / "text.arpa")
        fusion = runs.path_override("model.decoding.beam.ngram_lm_model", work / "text.arpa")
        labelling = "--manifest", bare, "--keep", KEPT_PERCENT, "--output", labels, INT8, *BEAM, fusion
        print(runs.measure(asrtrain, "transcribe", "--model", first, *labelling).log.splitlines()[-1], flush=True)
    second = train(asrtrain, work / "second", vocabulary, written, labels)
    result = runs.measure(asrtrain, "eval", "--model", first, "--model", second, "--manifest", dev, "--json", INT8)
    cer = json.loads(result.output)["comparison"]["cer"]
    (before, after), (change,) = cer["rates"], cer["differences"]
    print(f"CER {before:.2%} with {quarter} clips, and {after:.2%} with the model's labels too")
    print(f"95% interval of the difference: {100 * change['low']:.2f} to {100 * change['high']:.2f} points")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
