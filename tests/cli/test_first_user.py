"""Each problem of NeMo issue 4240, English checkpoint to Korean jamo, gets a clear message or a right result."""

import json
import math
import re
import unicodedata

import pytest

JAMO = [chr(c) for r in (range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)) for c in r]
THEIR_LABELS = ["<unk>", "<b>", "▁"] + [c for c in JAMO if c not in "\u11b3\u11b5"]
SMALL = "model.encoder.n_layers=2", "model.encoder.d_model=32", "model.encoder.n_heads=4"
SMALL += "model.model_defaults.pred_hidden=32", "model.model_defaults.joint_hidden=32"


def labels(tokens):
    return f"model.labels={json.dumps(tokens, ensure_ascii=False)}"


@pytest.fixture
def korean(corpus, tmp_path):
    """Overrides that make these texts the training and the validation data."""

    def write(*texts):
        lines = ({"audio_filepath": str(corpus / f"train{i}.wav"), "text": text} for i, text in enumerate(texts))
        (tmp_path / "ko.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return [f"model.{name}.manifest_filepath={tmp_path}/ko.json" for name in ("train_ds", "validation_ds")]

    return write


def test_a_space_against_labels_with_only_a_word_marker_is_trainable_as_a_space(train, asrtrain, corpus, korean):
    overfit = "trainer.max_steps=300", "trainer.val_check_interval=300", "model.optim.lr=1e-2", "~model.spec_augment"
    sharp = "+model.loss.warprnnt_numba_kwargs.fastemit_lambda=0.1"
    run = train(*korean("가 나"), labels(THEIR_LABELS), "+model.train_ds.unk_index=0", *overfit, sharp)
    assert "▁" in run.stderr
    assert asrtrain("transcribe", "--model", run.model, corpus / "train0.wav").stdout == "가 나\n"


def test_a_character_that_the_vocabulary_lacks_stops_the_run(train, korean):
    run = train(*korean("가", "읊다"), labels(THEIR_LABELS), status=3)
    assert "ko.json:2" in run.stderr and "U+11B5" in run.stderr
    assert not (run.folder / "metrics.jsonl").exists()


def test_unless_the_config_names_an_unk_index(train, korean):
    unknown = "+model.train_ds.unk_index=0", "+model.validation_ds.unk_index=0"
    run = train(*korean("가", "읊다"), labels(THEIR_LABELS), *unknown)
    assert "warning" in run.stderr and "U+11B5" in run.stderr and all(map(math.isfinite, run.column()))


def test_composed_and_decomposed_hangul_train_alike(train, korean):
    texts = "닭 한 마리", "외곬"
    composed = train(*korean(*texts), labels([" ", *JAMO]), name="nfc").column()
    split = korean(*(unicodedata.normalize("NFD", text) for text in texts))
    assert train(*split, labels([" ", *JAMO]), name="nfd").column() == composed


@pytest.mark.parametrize(
    "override, named",
    [
        ("+model.train_ds.labels=[' ',a,b,c,d,e,f,g]", "model.train_ds.labels"),
        ("+model.train_ds.unk_index=9", "unk_index"),
        ("+model.train_ds.unk_index=6", "unk_index"),  # the blank, which NeMo lets pass
        ("+model.train_ds.blank_index=2", "blank_index"),
    ],
)
def test_no_id_outside_the_embedding_reaches_a_kernel(train, override, named):
    assert named in train(override, status=2).stderr


def test_token_labels_in_a_manifest_are_not_trusted(train, corpus, tmp_path):
    line = {"audio_filepath": str(corpus / "train0.wav"), "text": "ab"}
    losses = []
    for name, extra in ("plain", {}), ("ids", {"token_labels": [999]}):
        (tmp_path / "m.json").write_text(json.dumps(line | extra))
        losses.append(train(f"model.train_ds.manifest_filepath={tmp_path}/m.json", name=name).column())
    assert losses[0] == losses[1]


def test_a_missing_or_misplaced_optimizer_is_named(train):
    assert "model.optim is missing" in train("~model.optim", status=2).stderr
    assert "model.optim" in train("~model.optim", "+optim={name:adamw,lr:1e-3}", status=2).stderr


def test_a_noam_multiplier_mistaken_for_a_rate_is_named(train):
    noam = "+model.optim.sched={name:NoamAnnealing,warmup_steps:2000,d_model:512}"
    stderr = train(noam, "model.optim.lr=0.001").stderr
    assert "peaks at 9.9e-07" in stderr and "multiplier" in stderr and "outlasts the run" in stderr


def test_the_fix_for_a_long_noam_warm_up_keeps_the_peak(train):
    noam = "+model.optim.sched={name:NoamAnnealing,warmup_steps:10000,d_model:400}", "model.optim.lr=4"
    fix = re.search(r"fix: set (model.optim.sched.*);", train(*noam).stderr)[1]
    run = train(*noam, *fix.split(), name="mended")
    assert "warning" not in run.stderr and max(run.column("lr")) == pytest.approx(4 / (400 * 10000) ** 0.5)


def test_spec_augment_settings_take_effect(train):
    assert train("model.spec_augment.freq_masks=0", name="fewer").column()[0] != train().column()[0]


def test_their_config(asrtrain, train, test_data, korean, tmp_path):
    config = test_data / "inputs/nemo_issue_4240.yaml"
    refusal = asrtrain("--config", config, status=2, cwd=tmp_path).stderr
    for named in "train_ds.manifest_filepath", "validation_ds.manifest_filepath", "tokenizer.dir", "'??'":
        assert named in refusal

    data = korean("닭 한 마리", "읊다")
    asrtrain("tokenizer", "--manifest", tmp_path / "ko.json", "--type", "jamo", "--output", tmp_path / "jamo")
    source = f"init_from_nemo_model.model0.path={test_data}/reference/conformer_bpe/model.nemo"
    run = train(
        *data,
        source,
        f"model.tokenizer.dir={tmp_path}/jamo",
        *SMALL,
        "trainer.max_steps=2",
        "trainer.log_every_n_steps=1",
        config=config,
    )
    for key in "change_vocab", "use_char", "unk_index":
        assert any("note" in line and key in line for line in run.stderr.splitlines())
    assert "are fresh: decoder, joint" in run.stderr and len(run.column()) == 2


def test_the_shipped_korean_config_needs_only_paths(train, tiny_model, repository, korean):
    source = f"init_from_nemo_model={tiny_model}"
    run = train(*korean("닭 한 마리", "읊다"), source, config=repository / "configs/conformer_kr.yaml")
    assert run.column("val_loss")[-1] < run.column("val_loss")[0]
    assert (run.folder / "checkpoints/conformer_kr.nemo").exists()


def test_the_small_korean_recipe_needs_only_paths(train, tiny_model, repository, korean):
    source = f"init_from_nemo_model={tiny_model}"
    run = train(*korean("닭 한 마리"), source, "trainer.max_steps=20", config=repository / "configs/pansori_best.yaml")
    assert "are fresh: decoder, joint" in run.stderr and run.column("step")[-1] == 20
