"""Starting from other weights: containers, include and exclude, vocabulary changes, and convert."""

import json
import tarfile
import textwrap

import pytest

EMBEDDING = "decoder.prediction.embed.weight"
OUTPUT = "joint.joint_net.2.weight"
NO_STEPS = "trainer.max_steps=0"
OLD_LABELS = list(" abcde")


def row(values, index, rows):
    width = len(values) // rows
    return values[index % rows * width :][:width]


@pytest.fixture
def english(tiny_model):
    return tiny_model


@pytest.fixture
def second_form(corpus, english, tmp_path):
    """A config that leaves the model to the checkpoint."""
    path = tmp_path / "finetune.yaml"
    data = f"{{manifest_filepath: {corpus}/train.json, batch_size: 4}}"
    path.write_text(
        f"name: tiny\ninit_from_nemo_model: {english}\nmodel: {{train_ds: {data}}}\ntrainer: {{max_steps: 0}}"
    )
    return path


@pytest.mark.parametrize("new", [list("ed xcba"), list("edcba ")])
@pytest.mark.parametrize("form", [1, 2])
def test_weights_follow_tokens_and_all_else_enters_step_1_unchanged(train, tensors, english, second_form, form, new):
    labels = json.dumps(new)
    if form == 1:
        run = train(NO_STEPS, f"+init_from_nemo_model={english}", f"model.labels={labels}")
    else:
        run = train(f"+model.char_labels={{update_labels:true,labels:{labels}}}", config=second_form)
    before, after = tensors(english), tensors(run.model)
    by_token = EMBEDDING, OUTPUT, "joint.joint_net.2.bias"
    assert {k: v for k, v in after.items() if k not in by_token} == {
        k: v for k, v in before.items() if k not in by_token
    }
    pairs = [(-1, -1)] + [(new.index(token), old) for old, token in enumerate(OLD_LABELS)]
    for name in by_token:
        for now, then in pairs:
            assert row(after[name], now, len(new) + 1) == row(before[name], then, 7)
    assert not any(row(after[EMBEDDING], -1, len(new) + 1))


def test_renew_keeps_the_encoder_alone(train, tensors, english, second_form):
    labels = "+model.char_labels={update_labels:true,labels:[' ',a,b,c,d,e,f]}"
    run = train(labels, "+model.vocabulary_change=renew", config=second_form)
    before, after = tensors(english), tensors(run.model)
    for name in before:
        assert (after[name] == before[name]) == name.startswith(("encoder.", "preprocessor."))
    assert "are fresh: decoder, joint" in run.stderr


def test_include_and_exclude_are_parts_of_names_and_later_sources_win(train, tensors, english):
    other = train("seed=8", name="other").model
    sources = f"{{a:{{path:{english},include:[enc],exclude:[layers.1]}},b:{{path:{other},include:[pre_encode.out]}}}}"
    run = train(NO_STEPS, f"+init_from_nemo_model={sources}")
    first, second, fresh = tensors(english), tensors(other), tensors(train(NO_STEPS, name="fresh").model)
    for name, values in tensors(run.model).items():
        taken = "enc" in name and "layers.1" not in name
        assert values == (second if "pre_encode.out" in name else first if taken else fresh)[name], name


def test_the_output_layer_loads_whatever_the_joints_dropout(train, tensors, english):
    run = train(NO_STEPS, f"+init_from_nemo_model={english}", "model.joint.jointnet.dropout=0")
    assert tensors(run.model)["joint.joint_net.1.weight"] == tensors(english)[OUTPUT]


def test_a_config_of_another_size_gets_one_error_whose_fix_works(train, tensors, english):
    other = (
        f"+init_from_nemo_model={english}",
        "model.encoder={feat_in:24,n_layers:3,d_model:24,n_heads:3,subsampling_conv_channels:4,conv_kernel_size:7}",
        "+model.encoder.ff_expansion_factor=2",
        "model.preprocessor.features=24",
        "model.decoder.prednet.pred_hidden=8",
        "model.joint.jointnet.joint_hidden=24",
    )
    error, fix = train(*other, status=3).stderr.splitlines()
    assert "different sizes" in error
    assert tensors(train(NO_STEPS, *other, *fix.split()[2:]).model) == tensors(english)


def test_nothing_is_skipped_in_silence(train, english):
    source = f"+init_from_nemo_model={english}"
    coarser = train(source, "+model.encoder.subsampling_factor=8", status=3).stderr
    assert "pre_encode.out.weight has the shape [16, 32], but the config needs [16, 16]" in coarser
    changes = "model.encoder.n_layers=3", "+model.encoder.conv_norm_type=layer_norm", "init_strict=false"
    other = train(NO_STEPS, source, *changes).stderr
    assert (
        "start fresh: encoder.layers.2." in other and "no place for these tensors" in other and "running_mean" in other
    )
    unfilled = train("+init_from_nemo_model={a:{path:'??'}}", name="unfilled", status=2).stderr
    assert "init_from_nemo_model.a.path=model.nemo" in unfilled
    typo = train(f"+init_from_nemo_model={{a:{{path:{english},include:[encodre]}}}}", name="typo", status=2).stderr
    assert "no tensor would be taken" in typo


def test_the_vocabulary_changes_between_any_two_kinds(train, asrtrain, corpus, english, second_form, tmp_path):
    model = english
    for kind, size in ("bpe", 12), ("unigram", 9), ("char", None), ("jamo", None), ("bpe", 10):
        folder = tmp_path / f"{kind}{size}"
        options = ["--vocab-size", size] if size else []
        asrtrain("tokenizer", "--manifest", corpus / "train.json", "--type", kind, *options, "--output", folder)
        change = f"+model.tokenizer={{update_tokenizer:true,dir:{folder}}}"
        model = train(
            f"init_from_nemo_model={model}", change, "trainer.max_steps=1", config=second_form, name=f"run{folder.name}"
        ).model
        vocabulary = json.loads(asrtrain("inspect", model, "--json").stdout)["vocabulary"]
        assert vocabulary["kind"] == ("characters" if kind == "char" else "sentencepiece")
        assert vocabulary["size"] == vocabulary["blank_id"] == (size or {"char": 6, "jamo": 74}[kind])
        asrtrain("eval", "--model", model, "--manifest", corpus / "dev.json")


def test_convert_averages(train, asrtrain, tensors, tmp_path):
    models = [train(f"seed={seed}", name=str(seed)).model for seed in range(3)]
    asrtrain("convert", *(word for model in models for word in ("--model", model)), "--output", tmp_path / "mean.nemo")
    each = [tensors(model) for model in models]
    for name, values in tensors(tmp_path / "mean.nemo").items():
        assert list(values) == pytest.approx([sum(v) / 3 for v in zip(*(t[name] for t in each), strict=True)], abs=1e-6)
    wider = train("model.encoder.d_model=8", name="narrow").model
    asrtrain("convert", "--model", models[0], "--model", wider, "--output", tmp_path / "bad.nemo", status=3)
    assert not (tmp_path / "bad.nemo").exists()


def test_eval_writes_the_manifest_back_and_counts_what_the_vocabulary_lacks(asrtrain, corpus, english, tmp_path):
    lines = [{"audio_filepath": str(corpus / "dev0.wav"), "text": text, "speaker": 7} for text in ("ab", "zzz")]
    (tmp_path / "in.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    result = asrtrain(
        "eval", "--model", english, "--manifest", tmp_path / "in.json", "--output", tmp_path / "out.json", "--json"
    )
    covered, uncovered = map(json.loads, (tmp_path / "out.json").read_text().splitlines())
    assert covered.items() >= lines[0].items() and covered["pred_text"] == uncovered["pred_text"]
    assert uncovered["loss"] is None
    score = json.loads(result.stdout)
    assert score["utterances"] == 2 and score["loss"] == pytest.approx(covered["loss"]) and score["cer"] >= 3 / 5


@pytest.mark.parametrize(
    "name",
    [
        "plain.nemo",
        "gzip.nemo",
        "nemo1.9.nemo",
        "legacy-serialization.nemo",
        "shared-storage.nemo",
        "bf16.nemo",
        "lightning.ckpt",
        "lightning-nemo1.9.ckpt",
        "fp16-state-dict.ckpt",
    ],
)
def test_every_container_gives_nemos_loss(asrtrain, train, test_data, tmp_path, name):
    case, archive = test_data / "reference/conformer_bpe", test_data / "reference/archives" / name
    with tarfile.open(case / "model.nemo") as tar:
        (tmp_path / "config.yaml").write_bytes(tar.extractfile("./model_config.yaml").read())
        member = next(m for m in tar if m.name.endswith("tokenizer.model"))
        (tmp_path / "tokenizer.model").write_bytes(tar.extractfile(member).read())
    lacks = ["--config", tmp_path / "config.yaml", "--tokenizer", tmp_path] if name.endswith(".ckpt") else []
    asrtrain("convert", "--model", archive, *lacks, "--output", tmp_path / "out.nemo")
    score = json.loads(
        asrtrain("eval", "--model", tmp_path / "out.nemo", "--manifest", case / "manifest.json", "--json").stdout
    )
    expected = json.loads((case / "expected.json").read_text())["alone"]["loss"]
    assert score["loss"] == pytest.approx(sum(expected) / 4, rel=0.02 if "16" in name else 1e-5)


def test_a_model_trained_in_nemo_gives_nemos_transcripts(asrtrain, test_data, tmp_path):
    model, manifest = test_data / "pretrained/an4_conformer_transducer.nemo", test_data / "speech/an4/test.json"
    result = asrtrain("eval", "--model", model, "--manifest", manifest, "--output", tmp_path / "out.json", "--json")
    expected = json.loads((test_data / "pretrained/an4_expected.json").read_text())
    ours = [json.loads(line)["pred_text"] for line in (tmp_path / "out.json").read_text().splitlines()]
    assert ours == [utterance["hypothesis"] for utterance in expected["utterances"]]
    assert json.loads(result.stdout)["wer"] == pytest.approx(expected["wer"], abs=1e-6)


def test_settings_that_the_weights_were_not_trained_with_are_named(train, english):
    changes = "+model.preprocessor.highfreq=2000", "+model.encoder.xscaling=false", "init_strict=false"
    stderr = train(f"+init_from_nemo_model={english}", *changes).stderr
    assert "exclude: [preprocessor]" in stderr and "model.encoder.xscaling is not what" in stderr


def test_a_resolved_config_trains_the_same_run(train, second_form):
    frozen = train("+model.freeze_updates={enabled:true,modules:{encoder:-1}}", name="frozen").model
    first = train(
        f"init_from_nemo_model={frozen}", "trainer.max_steps=2", "trainer.log_every_n_steps=1", config=second_form
    )
    assert train(config=first.folder / "config.yaml", name="again").column("grad_norm") == first.column("grad_norm")


def test_a_models_own_config_pasted_under_model_keeps_its_tokenizer(train, asrtrain, test_data, tmp_path):
    case = test_data / "reference/conformer_bpe"
    with tarfile.open(case / "model.nemo") as tar:
        tar.extractall(tmp_path / "unpacked")
    own = tmp_path / "unpacked/model_config.yaml"
    assert "under `model:`" in asrtrain("check", "--config", own, status=2).stderr
    (tmp_path / "pasted.yaml").write_text("model:\n" + textwrap.indent(own.read_text(), "  "))
    settings = f"+init_from_nemo_model={case}/model.nemo", f"model.train_ds.manifest_filepath={case}/manifest.json"
    settings += "trainer.max_steps=3", "trainer.log_every_n_steps=1"
    expected = json.loads((case / "expected.json").read_text())["train"]["loss"]
    for name, more in ("kept", []), ("named", [f"model.tokenizer.dir={own.parent}"]):
        assert train(*settings, *more, config=tmp_path / "pasted.yaml", name=name).column() == pytest.approx(
            expected, rel=1e-4
        )
