"""Several validation sets: their names, their scores from step 0, and what follows from them."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import MPIRUN, Run

RESUME = "+exp_manager.resume_if_exists=true"
NAMES = "+model.validation_ds.name=[new,old]"


@pytest.fixture
def both(corpus):
    return f"model.validation_ds.manifest_filepath=[{corpus}/dev.json,{corpus}/train.json]"


@pytest.fixture
def prefixes(train, corpus, tmp_path):
    """Scores copies of dev.json that have these file names, and gives the prefixes of their keys."""

    def run(files, *overrides):
        for file in files:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text((corpus / "dev.json").read_text().replace('"dev', f'"{corpus}/dev'))
        listed = f"model.validation_ds.manifest_filepath=[{','.join(files)}]"
        row = train(listed, "trainer.max_steps=1", *overrides, cwd=tmp_path).rows("val_wer")[-1]
        return [key.removesuffix("val_wer") for key in row if key.endswith("val_wer")]

    return run


def test_each_set_scores_as_eval_does_before_and_after(train, asrtrain, corpus, both):
    start = train(name="start").model
    run = train(both, NAMES, "+model.validation_ds.val_dl_idx=1", f"+init_from_nemo_model={start}")
    rows = run.rows("val_loss")
    assert [row["step"] for row in rows] == [0, 4, 6]
    table = run.stderr[run.stderr.index("before") :].splitlines()
    for name, manifest in ("new", "dev.json"), ("old", "train.json"):
        losses = []
        for row, model in (rows[0], start), (rows[-1], run.model):
            score = json.loads(asrtrain("eval", "--model", model, "--manifest", corpus / manifest, "--json").stdout)
            for key in "loss", "wer", "cer", "utterances":
                assert row[f"{name}_val_{key}"] == pytest.approx(score[key])
            losses.append(score["loss"])
        before, after = losses
        assert table[table.index(name) + 3].split() == [
            "loss",
            f"{before:.1f}",
            f"{after:.1f}",
            f"{after - before:+.1f}",
        ]
    assert run.column("val_loss") == run.column("old_val_loss")


def test_with_ema_the_average_is_scored(train, asrtrain, corpus):
    ema = "+exp_manager.ema={enable:true,decay:0.8}"
    run, plain = train(ema), train(name="plain")
    score = json.loads(asrtrain("eval", "--model", run.model, "--manifest", corpus / "dev.json", "--json").stdout)
    assert run.column("val_loss")[-1] == pytest.approx(score["loss"]) != plain.column("val_loss")[-1]
    assert run.column() == plain.column()
    original = train(ema, "+exp_manager.ema.validate_original_weights=true", name="original")
    assert original.column("original_val_loss") == plain.column("val_loss")
    assert original.column("val_loss") == run.column("val_loss")
    assert "exp_manager.ema.enable was" in train(RESUME, status=2).stderr


def test_scoring_changes_no_weight(train, both):
    assert train(both).column() == train(name="plain").column()


@pytest.mark.parametrize(
    "files, overrides, expected",
    [
        (["dev-clean_manifest.json", "my_dataset.v2.json"], [], ["", "dev_clean_", "my_.v2_"]),  # as NeMo 3.0.0 has it
        (["a.json", "b.json"], ["+model.validation_ds.name=[en-us,ko_]"], ["", "en_us_", "ko_"]),
        (["en/dev.json", "ko/dev.json", "manifest.json"], [], ["", "dev_", "val_1_", "val_2_"]),
        (["a.json"], ["+model.validation_ds.name=[en]"], [""]),
    ],
)
def test_names(prefixes, files, overrides, expected):
    assert prefixes(files, *overrides) == expected


def test_manifests_can_still_be_pooled(train, corpus, both):
    joined = f"model.validation_ds.manifest_filepath='{corpus}/dev.json,{corpus}/train.json'"
    for run in train(both, "+model.validation_ds.val_dl_idx=-1"), train(joined, name="joined"):
        assert run.column("val_utterances") == [18, 18]


def test_whole_sections_in_ds_item_and_several_test_sets(train, corpus, both):
    dev = f"manifest_filepath:{corpus}/dev.json"
    items = f"+model.validation_ds.ds_item=[{{name:all_,{dev}}},{{name:few_,{dev},batch_size:2}}]"
    tests = "+" + both.replace("validation_ds", "test_ds")
    run = train(items, tests, "+trainer.limit_val_batches=1", "+model.test_ds.test_dl_idx=1")
    assert (run.column("all_val_utterances"), run.column("few_val_utterances")) == ([5] * 3, [2] * 3)
    assert run.column("dev_test_loss") == run.column("all_val_loss")[-1:]
    assert run.column("test_utterances") == run.column("train_test_utterances") == [13]


def test_a_monitor_can_name_a_set_and_step_0_never_wins(train, both):
    params = "+exp_manager.checkpoint_callback_params={monitor:old_val_loss,mode:max,save_top_k:1}"
    run = train(both, NAMES, params, "trainer.val_check_interval=2")
    best = max(run.rows("val_loss")[1:], key=lambda row: row["old_val_loss"])
    state = json.loads((run.folder / "checkpoints/ending.json").read_text())
    assert state["best"] == [[best["step"], pytest.approx(-best["old_val_loss"]), pytest.approx(best["old_val_loss"])]]


@pytest.mark.parametrize(
    "override, message",
    [
        ("+model.validation_ds.name=[one]", "a list of 2 texts"),
        ("+model.validation_ds.name=one", "a list of 2 texts"),
        ("+model.validation_ds.val_dl_idx=2", "val_dl_idx"),
        ("+exp_manager.checkpoint_callback_params.monitor=other_val_wer", "dev_val_ or train_val_"),
    ],
)
def test_mistakes_are_refused(train, both, override, message):
    assert message in train(both, override, status=2).stderr


def test_a_resumed_run_scores_step_0_once_and_still_compares_with_it(train, both):
    alone = train(both, name="alone")
    train(both, RESUME, "trainer.max_steps=4")
    resumed = train(both, RESUME)
    assert resumed.rows("val_loss") == alone.rows("val_loss")
    tables = [run.stderr[run.stderr.index("before") :].splitlines()[:9] for run in (alone, resumed)]
    assert tables[0] == tables[1]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_ranks_share_each_set(train, corpus, both, tmp_path):
    settings = both, "trainer.max_steps=0", "+trainer.accelerator=cpu"
    alone, shared = train(*settings, name="alone"), Run(tmp_path / "shared")
    command = (
        os.environ["ASRTRAIN"],
        "--config",
        corpus / "tiny.yaml",
        f"++exp_manager.explicit_log_dir={shared.folder}",
    )
    subprocess.run([*MPIRUN, "--bind-to", "none", "-np", "2", *command, *settings], check=True)
    assert shared.rows("val_loss") == [pytest.approx(row, rel=1e-5) for row in alone.rows("val_loss")]
    worst = [json.loads((run.folder / "cache/worst-val.json").read_text()) for run in (alone, shared)]
    assert worst[0] == worst[1] and worst[0]["sets"]["train"]["utterances"]


def test_a_source_of_a_named_set_may_have_prompt_tags(train, corpus):
    source = f"{{type:nemo,manifest_filepath:{corpus}/dev.json,tags:{{prompt_mode:auto}}}}"
    run = train(f"+model.validation_ds.ds_item=[{{name:a_,batch_size:2,input_cfg:[{source}]}}]", "trainer.max_steps=1")
    assert run.column("val_utterances") == [5]
