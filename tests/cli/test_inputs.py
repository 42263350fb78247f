"""Odd inputs that must train. tests/data/test_inputs.c checks each one's samples, text or refusal."""

import json
import math
import os
import shutil
import subprocess

import pytest
from conftest import MPIRUN, Run, write_wav


@pytest.fixture
def on(asrtrain, test_data, tmp_path):
    """Overrides that train one epoch on a manifest of the outside inputs."""

    def overrides(name):
        manifest = test_data / "inputs" / name
        asrtrain("tokenizer", "--manifest", manifest, "--type", "jamo", "--output", tmp_path / "vocabulary")
        data = f"model.train_ds.manifest_filepath={manifest}", "~model.validation_ds"
        vocabulary = "~model.labels", f"+model.tokenizer.dir={tmp_path}/vocabulary"
        return *data, *vocabulary, "trainer.max_steps=-1", "trainer.max_epochs=1"

    return overrides


@pytest.mark.parametrize("name", ["empty_text.json", "too_short.json", "text_too_long.json", "lossy.json"])
@pytest.mark.parametrize("batch", [1, 4])
def test_the_loss_is_finite(train, on, name, batch):
    run = train(*on(name), f"model.train_ds.batch_size={batch}")
    assert run.column() and all(math.isfinite(loss) for loss in run.column() + run.column("grad_norm"))


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_tarred_shards_lose_no_utterance(train, on, test_data, corpus, tmp_path, ranks):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    shards = f"+model.train_ds.tarred_audio_filepaths={test_data}/inputs/tarred/audio__OP_0..1_CL_.tar"
    settings = *on("tarred/tarred_audio_manifest.json"), shards, "+model.train_ds.is_tarred=true"
    folder = f"+exp_manager.explicit_log_dir={tmp_path}/tarred"
    program = os.environ["ASRTRAIN"], "--config", corpus / "tiny.yaml"
    subprocess.run([*MPIRUN, "-np", str(ranks), *program, *settings, folder, "model.train_ds.batch_size=3"], check=True)
    tarred, clean = Run(tmp_path / "tarred"), train(*on("clean.json"))
    assert tarred.column("audio_seconds") == [3.25]
    assert tarred.column() == pytest.approx(clean.column(), rel=1e-5)


def test_check_reports_every_fault_as_json(asrtrain, corpus, tmp_path):
    good = json.dumps({"audio_filepath": str(corpus / "train0.wav"), "text": "ab"})
    manifest = tmp_path / "m.json"
    manifest.write_text(
        "\n".join([good, good.replace("train0", "absent"), "{'text': 1}", good.replace('"ab"', '"ax"')])
    )
    alone = json.loads(asrtrain("check", "--manifest", manifest, "--json", status=3).stdout)
    assert alone["utterances"] == 2 and [error["line"] for error in alone["errors"]] == [2, 3]
    config = "--config", corpus / "tiny.yaml", f"model.train_ds.manifest_filepath={manifest}"
    whole = json.loads(asrtrain("check", *config, "--json", status=3, cwd=tmp_path).stdout)
    assert sorted(error["line"] for error in whole["errors"]) == [2, 3, 4] and "plan" not in whole
    assert list(tmp_path.iterdir()) == [manifest]


def test_check_gives_the_plan_that_training_follows(asrtrain, train, corpus):
    settings = (
        "trainer.max_steps=-1",
        "trainer.max_epochs=2",
        "+model.optim.sched={name:CosineAnnealing,warmup_steps:3}",
    )
    result = json.loads(asrtrain("check", "--config", corpus / "tiny.yaml", *settings, "--json").stdout)
    plan, rates = result["plan"], train(*settings).column("lr")
    assert (result["utterances"], result["errors"], result["warnings"]) == (13, [], [])
    assert (plan["updates_per_epoch"], plan["updates"], plan["vocabulary"]["blank_id"]) == (4, len(rates), 6)
    assert plan["peak_lr"] == max(rates) == rates[plan["peak_lr_step"] - 1]


def test_faults_of_the_launch_the_folder_the_data_and_the_checkpoint_come_together(asrtrain, train, corpus):
    faults = "+trainer.devices=4", f"+exp_manager.explicit_log_dir={corpus}/tiny.yaml/run"
    faults += "model.train_ds.manifest_filepath=absent.json", f"+init_from_nemo_model={train().model}"
    stderr = asrtrain("check", "--config", corpus / "tiny.yaml", *faults, "model.encoder.d_model=8", status=2).stderr
    for cause in "mpirun -np 4", "Not a directory", "absent.json", "model.encoder.d_model=16":
        assert cause in stderr


def test_a_long_held_out_clip_is_in_the_memory_plan(asrtrain, corpus, tmp_path):
    write_wav(tmp_path / "long.wav", [0] * 16000 * 60)
    (tmp_path / "long.json").write_text(json.dumps({"audio_filepath": "long.wav", "text": "ab"}))

    def activations(*overrides):
        result = asrtrain("check", "--config", corpus / "tiny.yaml", "--json", *overrides)
        return json.loads(result.stdout)["plan"]["memory"]["activations_bytes"]

    assert activations(f"model.validation_ds.manifest_filepath={tmp_path}/long.json") > activations()
