"""Scores that are fair to a model's style and to the text rules, and text that is safe to print."""

import json
import os
import pty
import re
import subprocess

import pytest

STILL = "trainer.max_steps=1", "model.optim.lr=1e-12"


@pytest.fixture(scope="module")
def relabelled(asrtrain, corpus, tmp_path_factory):
    """An untrained model, whose noise is spelt in the five labels given. Gives it with what it writes for dev.json."""

    def make(labels):
        folder = tmp_path_factory.mktemp("model")
        spelt = write_manifest(folder / "spelt.json", corpus, [labels[0]] * 5)
        data = [f"model.{name}.manifest_filepath={spelt}" for name in ("train_ds", "validation_ds")]
        config = (corpus / "tiny.yaml").read_text().replace("a, b, c, d, e", json.dumps(list(labels))[1:-1])
        (folder / "tiny.yaml").write_text(config)
        asrtrain("--config", folder / "tiny.yaml", f"+exp_manager.explicit_log_dir={folder}/run", *STILL, *data)
        model = folder / "run/checkpoints/tiny.nemo"
        predicted = asrtrain("transcribe", "--model", model, "--manifest", spelt).stdout.split("\n")[:-1]
        return model, predicted

    return make


def write_manifest(path, corpus, texts):
    lines = ({"audio_filepath": str(corpus / f"dev{i}.wav"), "text": text} for i, text in enumerate(texts))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def styled(relabelled, corpus, tmp_path_factory):
    """A model that writes capitals and marks, its own output as a manifest, and the same in plain style."""
    model, predicted = relabelled("aA.,b")
    assert re.search("A", "".join(predicted)) and re.search("[ab]", "".join(predicted)), predicted
    folder = tmp_path_factory.mktemp("styled")
    plain = [re.sub("[.,]", "", text).lower() for text in predicted]
    return (
        model,
        write_manifest(folder / "own.json", corpus, predicted),
        write_manifest(folder / "plain.json", corpus, plain),
    )


def test_eval_leads_with_the_fair_figure(asrtrain, styled, tmp_path):
    model, own, plain = styled
    score = json.loads(asrtrain("eval", "--model", model, "--manifest", plain, "--json").stdout)
    assert score["style_differs"] and score["wer"] > 0 and score["cer"] > 0
    assert score["wer_fair"] == score["wer_plain"] == score["cer_fair"] == score["cer_plain"] == 0
    result = asrtrain("eval", "--model", model, "--manifest", plain, "--report", tmp_path / "page.html")
    assert re.search(r"[\d.]+%", result.stdout)[0] == "0.00%" and f"{model} writes" in result.stderr
    assert "No errors." in (tmp_path / "page.html").read_text()

    result = asrtrain("eval", "--model", model, "--manifest", own, "--json")
    assert not json.loads(result.stdout)["style_differs"] and "punctuation" not in result.stderr


def test_check_and_init_say_what_training_unlearns(asrtrain, styled, corpus, tmp_path):
    model, _, plain = styled
    alike = write_manifest(tmp_path / "alike.json", corpus, ["Ab, ba."])
    for command in ["check"], ["init", "--force"]:
        arguments = *command, "--model", model, "--manifest"
        assert "unlearns case and punctuation" in asrtrain(*arguments, plain, cwd=tmp_path).stderr
        assert "punctuation" not in asrtrain(*arguments, alike, cwd=tmp_path).stderr


def test_validation_does_not_count_style_against_the_starting_model(train, styled):
    model, _, plain = styled
    data = [f"model.{name}.manifest_filepath={plain}" for name in ("train_ds", "validation_ds")]
    run = train(f"+init_from_nemo_model={model}", *STILL, *data, config=model.parents[2] / "tiny.yaml")
    start = run.rows("val_wer")[0]
    assert start["step"] == start["val_wer"] == start["val_cer"] == 0 and start["val_wer_as_written"] > 0
    assert "unlearns" in run.stderr


def test_text_rules_apply_to_both_sides(asrtrain, styled, corpus, tmp_path):
    model, own, _ = styled
    predicted = [json.loads(line)["text"] for line in own.read_text().splitlines()]

    def evaluate(manifest, rules):
        options = "--json", "--output", tmp_path / "out.json", f"++model.text_rules={rules}"
        return json.loads(asrtrain("eval", "--model", model, "--manifest", manifest, *options).stdout)["cer"]

    for rules in "{lowercase:true}", "{map:{A:b}}", "{delete:A}", "{map:{A:AA}}":
        assert evaluate(own, rules) == 0
        assert [json.loads(line)["pred_text"] for line in (tmp_path / "out.json").read_text().splitlines()] == predicted
    # The model writes what the rule makes, and the rule would change that again.
    before = write_manifest(tmp_path / "before.json", corpus, [text.translate({65: 97, 97: 65}) for text in predicted])
    assert evaluate(before, "{map:{A:a,a:A}}") == 0


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    with subprocess.Popen([os.environ["ASRTRAIN"], *arguments], stdout=theirs, stderr=subprocess.DEVNULL) as child:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # once the program has closed it
            while True:
                shown += terminal.read(4096)
    assert child.returncode == 0
    return shown.decode().replace("\r\n", "\n")


def test_control_characters_reach_a_pipe_but_never_a_terminal(asrtrain, relabelled, corpus, tmp_path):
    controls = "\x1b\x07\x7f\x9b\x90"
    model, predicted = relabelled(controls)
    assert len(set("".join(predicted)) & set(controls)) > 2
    data = "--model", model, "--manifest", write_manifest(tmp_path / "m.json", corpus, [controls] * 5)
    escaped = [re.sub(f"[{controls}]", lambda found: f"\\x{ord(found[0]):02X}", text) for text in predicted]
    assert on_terminal("transcribe", *data).splitlines() == escaped
    as_json = on_terminal("transcribe", *data, "--json")
    assert [json.loads(line)["text"] for line in as_json.splitlines()] == predicted
    shown = [
        as_json,
        on_terminal("eval", *data, "--json", "--output", "/dev/stdout"),
        on_terminal("inspect", model, "--json"),
        asrtrain("eval", *data).stdout,
    ]
    assert not set("".join(shown)) & set(controls)


def test_manifests_may_be_joined_by_commas(asrtrain, corpus, tmp_path):
    one, two = (write_manifest(tmp_path / f"{text}.json", corpus, [text]) for text in "ab")
    comma = write_manifest(tmp_path / "c,d.json", corpus, ["c"])
    asrtrain("tokenizer", "--manifest", f"{one},{two}", "--manifest", comma, "--type", "char", "--output", tmp_path)
    assert json.loads((tmp_path / "characters.json").read_text())["labels"] == [" ", "a", "b", "c"]
    assert "2 utterances" in asrtrain("check", "--manifest", f"{one},{two}").stdout
