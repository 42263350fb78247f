"""asrtrain init: the config that it writes suits the data and trains as it is."""

import json
import os
import shutil
import subprocess

import pytest
import yaml
from conftest import Run


@pytest.fixture(scope="module")
def model(asrtrain, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "run"
    asrtrain("--config", corpus / "tiny.yaml", f"++exp_manager.explicit_log_dir={folder}", "trainer.max_steps=1")
    return folder / "checkpoints/tiny.nemo"


@pytest.fixture
def manifest(corpus, tmp_path):
    def write(name, *texts):
        lines = ({"audio_filepath": str(corpus / f"train{i % 13}.wav"), "text": text} for i, text in enumerate(texts))
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return name

    return write


@pytest.fixture
def init(asrtrain, model, tmp_path):
    """Gives the config, and the plan that `check` makes of it in another folder."""

    def run(*arguments, model=model):
        asrtrain("init", "--model", model, *arguments, cwd=tmp_path)
        (tmp_path / "elsewhere").mkdir(exist_ok=True)
        checked = asrtrain("check", "--config", "../finetune.yaml", "--json", cwd=tmp_path / "elsewhere")
        result = json.loads(checked.stdout)
        assert not [warning for warning in result["warnings"] if "finetune.yaml" in warning.get("file", "")]
        return yaml.safe_load((tmp_path / "finetune.yaml").read_text()), result["plan"]

    return run


def test_a_new_script_trains_as_written(asrtrain, init, manifest, tmp_path):
    config, plan = init("--manifest", manifest("train.json", "가 나", "다"), "--dev", manifest("dev.json", "라 7"))
    assert config["model"]["vocabulary_change"] == "renew"
    assert plan["vocabulary"]["size"] == 67 + len([" ", "7", "<unk>"])
    assert f"which is {plan['updates']} updates" in (tmp_path / "finetune.yaml").read_text()
    asrtrain("--config", "finetune.yaml", cwd=tmp_path, env={"OMP_NUM_THREADS": "1"})
    (metrics,) = tmp_path.glob("nemo_experiments/finetune/*/metrics.jsonl")
    losses = [row["loss"] for row in map(json.loads, metrics.read_text().splitlines()) if "loss" in row]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    "text, added, change, rules",
    [("ab bed", 0, None, None), ("AB BED", 0, None, {"lowercase": True}), ("ab bäd!", 2, "keep", None)],
)
def test_the_vocabulary_changes_no_more_than_it_must(init, manifest, corpus, tmp_path, text, added, change, rules):
    config, plan = init("--manifest", manifest("train.json", text))
    labels = yaml.safe_load((corpus / "tiny.yaml").read_text())["model"]["labels"]
    assert plan["vocabulary"]["size"] == len(labels) + added
    assert (config["model"].get("vocabulary_change"), config["model"].get("text_rules")) == (change, rules)
    assert (tmp_path / "finetune_vocabulary").exists() == bool(added)


def test_a_tdt_gets_subwords(init, manifest, repository, tmp_path):
    _, plan = init(
        "--manifest",
        manifest("train.json", "가나 다", "가나"),
        model=repository / "tests/fixtures/streaming_tdt/model.nemo",
    )
    assert (tmp_path / "finetune_vocabulary/tokenizer.model").exists() and plan["vocabulary"]["size"] > 69


def test_more_speech_gets_a_higher_rate_and_fewer_epochs(init, manifest):
    little, little_plan = init("--manifest", manifest("little.json", *["ab"] * 100))
    much, much_plan = init("--manifest", manifest("much.json", *["ab"] * 8000), "--force")
    assert much_plan["peak_lr"] > little_plan["peak_lr"]
    assert much["trainer"]["max_epochs"] < little["trainer"]["max_epochs"]
    assert much_plan["peak_lr_step"] > little_plan["peak_lr_step"] > 1
    assert all(plan["peak_lr_step"] <= plan["updates"] / 10 + 2 for plan in (little_plan, much_plan))


def test_a_known_language_among_the_manifests_keeps_its_tokens(init, manifest):
    korean = manifest("korean.json", *["가나다 라마바"] * 30)
    config, plan = init("--manifest", korean, "--manifest", manifest("known.json", "ab", "bed"))
    assert config["model"]["vocabulary_change"] == "keep" and plan["vocabulary"]["size"] >= 6 + 67


def test_the_run_delivers_its_fewest_errors_and_goes_on_when_rerun(asrtrain, init, corpus, tmp_path):
    init("--manifest", corpus / "train.json", "--dev", corpus / "dev.json")
    command = "--config", "finetune.yaml", "model.optim.lr=0.03"
    asrtrain(*command, "trainer.max_epochs=2", cwd=tmp_path)
    second = asrtrain(*command, "trainer.max_epochs=8", cwd=tmp_path).stderr
    (folder,) = tmp_path.glob("nemo_experiments/finetune/*")
    least = min(Run(folder).rows("val_wer"), key=lambda row: (row["val_wer"], row["val_loss"]))
    assert "resuming after step" in second and f"the best validation was at step {least['step']}," in second
    score = "eval", "--model", folder / "checkpoints/finetune.nemo", "--manifest", corpus / "dev.json", "--json"
    assert json.loads(asrtrain(*score, "trainer.precision=bf16").stdout)["wer"] == pytest.approx(least["val_wer"])


def test_a_time_budget_works_on_a_cpu_without_bf16(asrtrain, corpus, model, tmp_path):
    command = "init", "--model", model, "--manifest", corpus / "train.json", "--time-budget", "2h"
    stderr = asrtrain(*command, cwd=tmp_path, env={"ASRTRAIN_CPU": "portable"}).stderr
    assert "wrote finetune.yaml" in stderr and "note:" not in stderr


def test_a_time_budget_bounds_the_run(asrtrain, corpus, model, tmp_path):
    command = "init", "--model", model, "--manifest", corpus / "train.json", "--time-budget"
    assert "such as 90m" in asrtrain(*command, "60", cwd=tmp_path, status=2).stderr
    assert "leaves no time" in asrtrain(*command, "0.000001s", cwd=tmp_path, status=2).stderr
    stderr = asrtrain(*command, "2h", cwd=tmp_path).stderr
    assert all(f"\n{line} " in stderr for line in ("time", "disk", "memory"))
    trainer = yaml.safe_load((tmp_path / "finetune.yaml").read_text())["trainer"]
    assert trainer["max_time"].startswith(("00:01:5", "00:02:00")) and trainer["max_steps"] == 30


def test_a_large_model_gets_a_small_head_and_lora(asrtrain, init, manifest, train, tmp_path):
    wide = "model.encoder.d_model=768", "+model.encoder.ff_expansion_factor=1", "model.encoder.n_layers=1"
    tdt = "+model.loss={loss_name:tdt,tdt_kwargs:{durations:[0,1,2]}}"
    unsaved = "+exp_manager.create_checkpoint_callback=false", "~model.validation_ds"
    model = train(*wide, tdt, *unsaved, "trainer.max_steps=0").model
    config, plan = init("--manifest", manifest("train.json", "가 나", "다"), model=model)
    assert config["model"]["decoder"]["prednet"]["pred_hidden"] == 256 and config["model"]["lora"]["rank"]
    assert plan["trained_parameters"] < plan["parameters"] / 3 and plan["vocabulary"]["size"] == 67 + 2


def test_paths_stay_text(init, manifest, model, tmp_path):
    odd = "한 ${x} #: 'a\" \\\nseed: 5"
    shutil.copy(model, tmp_path / odd)
    names = manifest(odd + ".json", "ab"), manifest("null", "ba")
    config, _ = init("--manifest", names[0], "--manifest", names[1], model=odd)
    assert "seed" not in config and len(config["model"]["train_ds"]["manifest_filepath"]) == 2


@pytest.mark.parametrize("name", ["a,b.json", "a{1..2}.json"])
def test_a_path_that_means_several_is_refused(asrtrain, manifest, model, tmp_path, name):
    result = asrtrain("init", "--model", model, "--manifest", manifest(name, "ab"), cwd=tmp_path, status=2)
    assert "would read this path as several" in result.stderr


def test_nothing_is_overwritten_or_written_from_bad_data(asrtrain, manifest, model, tmp_path):
    (tmp_path / "bad.json").write_text('{"audio_filepath": "gone.wav", "text": "가"}\n')
    assert "bad.json:1" in asrtrain("init", "--model", model, "--manifest", "bad.json", cwd=tmp_path, status=3).stderr
    assert not list(tmp_path.glob("finetune*"))
    (tmp_path / "finetune.yaml").write_text("mine")
    result = asrtrain("init", "--model", model, "--manifest", manifest("a.json", "ab"), cwd=tmp_path, status=2)
    assert "--force" in result.stderr and (tmp_path / "finetune.yaml").read_text() == "mine"


@pytest.mark.parametrize("budget", [(), ("--time-budget", "1h")])
@pytest.mark.parametrize("into", ["pipe", "file"])
def test_standard_output_gets_the_checked_config_once(tiny_model, corpus, tmp_path, budget, into):
    """The transcripts have a new letter, so there is a vocabulary to put somewhere."""
    (tmp_path / "m.json").write_text(json.dumps({"audio_filepath": str(corpus / "train0.wav"), "text": "ab cax"}))
    command = os.environ["ASRTRAIN"], "init", "--model", tiny_model, "--manifest", "m.json", "--output", "/dev/stdout"
    with open(tmp_path / "out.yaml", "w") as file:
        stdout = file if into == "file" else subprocess.PIPE
        result = subprocess.run([*command, *budget], cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0 and "\nmemory " in result.stderr, result.stderr
    config = result.stdout or (tmp_path / "out.yaml").read_text()
    assert config.count("# From `asrtrain init`") == 1 and ("max_time:" in config) == bool(budget)
    assert f"{tmp_path}/finetune_vocabulary" in config
