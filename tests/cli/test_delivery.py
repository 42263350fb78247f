"""What a run keeps and hands over: checkpoints that lean on their base, and the best weights."""

import json
import shutil

import pytest

RESUME = "+exp_manager.resume_if_exists=true"
LORA = "+model.lora={rank:2,alpha:8}"
EMA = "+exp_manager.ema={enable:true,decay:0.6}"
PARAMS = "+exp_manager.checkpoint_callback_params."
EVERY_STEP = "+trainer.val_check_interval=1"
# Harmless for two steps, and then ruinous.
RUIN = (
    EVERY_STEP,
    "model.optim.lr=1e-3",
    "+model.freeze_updates={enabled:true,modules:{decoder:2,joint.enc:2}}",
    "+model.optim_param_groups={decoder:{lr:9},joint.enc:{lr:9}}",
)


@pytest.fixture
def base(tiny_model, tmp_path):
    return shutil.copy(tiny_model, tmp_path / "base.nemo")


@pytest.fixture
def dev_loss(asrtrain, corpus):
    def loss(model, manifest=corpus / "dev.json"):
        return json.loads(asrtrain("eval", "--model", model, "--manifest", manifest, "--json").stdout)["loss"]

    return loss


@pytest.mark.parametrize(
    "settings", [(LORA,), (LORA, EMA), ("+model.freeze_updates={enabled:true,modules:{encoder:-1}}",)]
)
@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_a_checkpoint_holds_what_changed_and_opens_whole(train, asrtrain, base, tensors, tmp_path, settings, precision):
    settings = f"+init_from_nemo_model={base}", *settings, f"trainer.precision={precision}", RESUME
    train(*settings, "trainer.max_steps=3")
    run = train(*settings)
    last = run.folder / "checkpoints/last.safetensors"
    frozen = "encoder.layers.0.conv.pointwise_conv1.weight"
    assert frozen not in tensors(last) and tensors(run.model)[frozen] == tensors(base)[frozen]
    asrtrain("convert", "--model", last, "--output", tmp_path / "whole.safetensors")
    assert tensors(tmp_path / "whole.safetensors") == tensors(run.model)
    assert run.model.read_bytes() == train(*settings, name="alone").model.read_bytes()


def test_a_base_that_has_moved_or_changed_is_named(train, asrtrain, base, dev_loss, tmp_path):
    run = train(f"+init_from_nemo_model={base}", LORA, RESUME, "trainer.max_steps=3")
    last = run.folder / "checkpoints/last.safetensors"
    loss, moved = dev_loss(last), base.rename(tmp_path / "moved.nemo")
    convert = "convert", "--model", last, "--output", tmp_path / "whole.nemo"
    place = asrtrain(*convert, status=3).stderr.split("copy or link it to ")[1].strip()
    shutil.copy(moved, place)
    assert dev_loss(last) == loss
    further = train(f"+init_from_nemo_model={last}", LORA, name="further")
    assert dev_loss(further.folder / "checkpoints/last.safetensors") == dev_loss(further.model)
    shutil.copy(train("seed=5", name="other").model, place)
    assert "is not as it was" in asrtrain(*convert, status=3).stderr
    assert "is not as it was" in train(f"+init_from_nemo_model={place}", LORA, RESUME, status=3).stderr
    assert len(train(f"+init_from_nemo_model={moved}", LORA, RESUME).column()) == 6


def test_a_runs_checkpoint_is_never_a_base(train, dev_loss, tmp_path):
    first = train(name="first")
    run = train(f"+init_from_nemo_model={first.folder}/checkpoints/last.safetensors", LORA)
    shutil.rmtree(first.folder)
    assert dev_loss(run.folder / "checkpoints/last.safetensors") == dev_loss(run.model)


def test_a_frozen_matrix_takes_two_bytes_in_bf16(asrtrain, corpus):
    wide = (
        "model.encoder.d_model=128",
        "trainer.precision=bf16",
        "+model.freeze_updates={enabled:true,modules:{encoder:-1}}",
    )
    plan = json.loads(asrtrain("check", "--config", corpus / "tiny.yaml", "--json", *wide).stdout)["plan"]
    frozen = plan["parameters"] - plan["trained_parameters"]
    assert (plan["memory"]["weights_bytes"] - 18 * plan["trained_parameters"]) / frozen == pytest.approx(2, rel=0.05)


def test_lack_of_memory_offers_freezing_and_lora(train):
    wide = "model.encoder.d_model=512", "trainer.max_steps=0", "+trainer.memory_budget_gb=0.16"
    advice = train(*wide, status=4).stderr
    for cure in "model.lora.rank=16", "model.frame_cache.layers=1":
        assert cure in advice


@pytest.mark.parametrize("extra", [(), (EMA,), (LORA, "trainer.precision=bf16")])
def test_the_best_step_is_delivered_or_lies_beside_the_last(train, base, corpus, dev_loss, tensors, extra):
    settings = f"+init_from_nemo_model={base}", *RUIN, *extra
    usual = train(*settings, name="usual")
    best = train(*settings, PARAMS + "save_best_model=true", f"+model.test_ds.manifest_filepath={corpus}/dev.json")
    losses = best.column("val_loss")
    step = losses.index(min(losses))
    assert 0 < step < 6 and f"the best validation was at step {step}" in best.stderr
    assert best.column("test_loss") == [pytest.approx(losses[step])] and best.rows("test_loss")[0]["step"] == step
    assert dev_loss(best.model) == pytest.approx(losses[step], rel=0.01)
    assert tensors(usual.folder / "checkpoints/tiny-best.nemo") == tensors(best.model)
    assert dev_loss(usual.model) == pytest.approx(losses[-1], rel=0.01) and losses[-1] > 1.1 * losses[step]


def test_a_run_that_only_harms_delivers_its_start(train, base, tensors):
    settings = f"+init_from_nemo_model={base}", "model.optim.lr=9", PARAMS + "save_best_model=true", RESUME
    train(*settings, "trainer.max_steps=2")
    run = train(*settings)
    assert "the weights that the run started with" in run.stderr and tensors(run.model) == tensors(base)


def test_the_loss_breaks_a_tie_also_after_a_resume(train, corpus, tmp_path):
    line = {"audio_filepath": str(corpus / "dev0.wav"), "text": "ae ae ae"}  # no word is ever right
    (tmp_path / "dev.json").write_text(json.dumps(line))
    dev = f"model.validation_ds.manifest_filepath={tmp_path}/dev.json"
    settings = RESUME, EVERY_STEP, dev, PARAMS + "monitor=val_wer", PARAMS + "save_best_model=true"
    train(*settings, "trainer.max_steps=1")
    run = train(*settings)
    best = min(run.rows("val_loss"), key=lambda row: row["val_loss"])["step"]
    assert set(run.column("val_wer")) == {1} and best > 1
    assert f"the best validation was at step {best}," in run.stderr


def test_scores_on_other_data_rank_nothing(train, corpus, dev_loss, tmp_path):
    lines = [json.loads(line) for line in (corpus / "dev.json").read_text().splitlines()]

    def write_dev(text):
        rows = ({"audio_filepath": str(corpus / line["audio_filepath"]), "text": text} for line in lines)
        (tmp_path / "dev.json").write_text("".join(json.dumps(row) + "\n" for row in rows))

    settings = RESUME, EVERY_STEP, f"model.validation_ds.manifest_filepath={tmp_path}/dev.json", PARAMS + "save_top_k=1"
    write_dev("a")
    train(*settings, "trainer.max_steps=2")
    write_dev("dad " * 30)
    run = train(*settings)
    losses = run.column("val_loss")
    assert max(losses[:2]) < min(losses[2:]) and "start afresh" in run.stderr
    assert dev_loss(run.folder / "checkpoints/best.safetensors", tmp_path / "dev.json") == pytest.approx(
        min(losses[2:])
    )
    assert len(list(run.folder.glob("checkpoints/former-best-*"))) == 1


def test_every_removed_checkpoint_is_named(train):
    run = train(EVERY_STEP, PARAMS + "save_top_k=1")
    for name in (f"step-{step:08}.safetensors" for step in range(1, 7)):
        assert (run.folder / "checkpoints" / name).exists() != (f"removed {name}" in run.stderr)
