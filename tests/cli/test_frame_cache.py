"""model.frame_cache: frozen layers run once, and what they left on disk is never stale."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import MPIRUN, STEADY_ADAM, Run, write_wav

RESUME = "+exp_manager.resume_if_exists=true"
# The frozen layers of an uncached run would draw these.
QUIET = ["~model.spec_augment", "+model.preprocessor.dither=0", "+model.freeze_batch_norm=true"]
QUIET += [f"++model.encoder.dropout{kind}=0" for kind in ("", "_pre_encoder", "_emb", "_att")]


@pytest.fixture
def base(tiny_model, tmp_path):
    return f"+init_from_nemo_model={shutil.copy(tiny_model, tmp_path / 'base.nemo')}"


@pytest.fixture
def cache(tmp_path):
    def setting(keys="layers:1", folder="cache"):
        return f"+model.frame_cache={{dir:{tmp_path / folder},{keys}}}"

    setting.files = lambda folder="cache": {p: p.read_bytes() for p in (tmp_path / folder).rglob("*.frames")}
    return setting


@pytest.mark.parametrize("layers, precision", [(1, "32"), (2, "32"), (1, "bf16")])
def test_cached_and_uncached_runs_agree(train, base, cache, layers, precision):
    frozen = ",".join(f"encoder.{part}:-1" for part in ["pre_encode", "layers.0", "layers.1"][: layers + 1])
    settings = base, *QUIET, STEADY_ADAM, f"trainer.precision={precision}"
    plain = train(*settings, f"+model.freeze_updates={{enabled:true,modules:{{{frozen}}}}}", name="plain")
    cached = train(*settings, cache(f"layers:{layers}"))
    for key in "loss", "val_loss":
        assert cached.column(key) == pytest.approx(plain.column(key), rel=2**-8)
    assert len(cache.files()) == 13 + 5


def test_layers_cached_in_int8_are_delivered_exactly(train, base, cache, tensors):
    plain = train(base, *QUIET, STEADY_ADAM, cache(), name="plain")
    int8 = train(base, *QUIET, STEADY_ADAM, cache("layers:1,int8:true"))
    assert plain.column() != int8.column() == pytest.approx(plain.column(), rel=0.02)
    ours, exact = tensors(int8.model), tensors(plain.model)
    frozen = [name for name in exact if name.startswith("encoder.layers.0.")]
    assert frozen and all(ours[name] == exact[name] for name in frozen)


def test_the_heads_warm_up_as_under_a_frozen_encoder(train, base, cache):
    plain = train(base, *QUIET, STEADY_ADAM, "+model.freeze_updates={enabled:true,modules:{encoder:3}}", name="plain")
    cached = train(base, *QUIET, STEADY_ADAM, cache("head_warmup_steps:3"))
    assert cached.column() == pytest.approx(plain.column(), rel=2**-8)
    assert cached.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=2**-6)


def test_runs_share_frames_and_variants_differ(train, base, cache):
    first = train(base, cache("layers:1,variants:3"))
    files = cache.files()
    assert len({contents[24:] for contents in files.values()}) == 3 * 13 + 5 and "is 0% full" in first.stderr
    assert train(base, cache("layers:1,variants:3"), name="again").model.read_bytes() == first.model.read_bytes()
    train(base, cache("layers:1,variants:2"), "seed=9", "model.optim.lr=1e-4", "+model.lora.rank=2", name="other")
    assert cache.files() == files


@pytest.mark.parametrize("change", ["clip", "weight", "features", "masks", "precision"])
def test_nothing_stale_is_served(train, base, cache, corpus, tmp_path, change):
    """After the change, a run from the used cache has the bits of one from an empty cache."""
    shutil.copytree(corpus, tmp_path / "data")
    settings = [base, "+init_strict=false", f"model.train_ds.manifest_filepath={tmp_path}/data/train.json"]
    before = train(*settings, cache("layers:1,variants:2"), name="before")
    if change == "clip":  # of the same size and date, in the same file
        clip = tmp_path / "data/train3.wav"
        was = clip.stat()
        write_wav(clip, [0.2 * (i % 40 < 20) for i in range((was.st_size - 44) // 2)])
        os.utime(clip, ns=(was.st_atime_ns, was.st_mtime_ns))
    elif change == "weight":
        shutil.copy(train("seed=5", name="another").model, tmp_path / "base.nemo")
    else:
        changed = {"features": "+model.preprocessor.log_zero_guard_value=1e-2", "precision": "trainer.precision=bf16"}
        settings.append(changed.get(change, "model.spec_augment.freq_width=9"))
    used = train(*settings, cache("layers:1,variants:2"))
    assert used.column() == train(*settings, cache("layers:1,variants:2", "empty"), name="empty").column()
    assert used.column() != before.column()


def test_a_run_resumes_to_the_same_bits_whatever_became_of_the_cache(train, base, cache):
    keys = "layers:1,variants:2,head_warmup_steps:3,dropout:0.2,channel_dropout:0.1,time_dropout:0.1"
    settings = base, RESUME, "trainer.precision=bf16", "+model.lora.rank=2"
    alone = train(*settings, cache(keys, "own"), name="alone")
    for steps in 2, 4, 6:
        run = train(*settings, cache(keys), f"trainer.max_steps={steps}")
        for i, (path, contents) in enumerate(sorted(cache.files().items())):
            if i % 4 == 0:
                path.unlink()
            elif i % 4 < 3:
                path.write_bytes(contents[:-2] + (b"" if i % 4 == 1 else bytes([contents[-2] ^ 1, 0])))
    assert run.column() == alone.column() and run.model.read_bytes() == alone.model.read_bytes()


@pytest.mark.parametrize("mask", ["dropout", "channel_dropout", "time_dropout"])
def test_masks_fall_on_training_alone(train, base, cache, mask):
    plain, masked = train(base, cache(), name="plain"), train(base, cache(f"layers:1,{mask}:0.3"))
    assert masked.column()[0] != plain.column()[0] and masked.column("val_loss")[0] == plain.column("val_loss")[0]


def test_the_disk_budget_holds(train, base, cache, tmp_path):
    assert "set model.frame_cache.max_gb=1" in train(base, cache("layers:1,max_gb:1e-5"), status=2).stderr
    mine = tmp_path / "cache/frames-v1/ab/notes.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    budget = 25 * 4096
    train(base, cache(f"layers:1,max_gb:{budget / 1e9:.9f}"), name="first")
    first = cache.files().keys()
    second = train(base, cache(f"layers:2,max_gb:{budget / 1e9:.9f}"), name="second")
    assert "of other runs' frames" in second.stderr and mine.exists()
    assert len(cache.files().keys() - first) == 18 and 18 < len(cache.files()) <= 25


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_ranks_share_one_cache(train, base, cache, corpus, tmp_path):
    settings = base, *QUIET, STEADY_ADAM, "model.train_ds.batch_size=2"
    command = [*MPIRUN, "--bind-to", "none", "-np", "2", os.environ["ASRTRAIN"], "--config", corpus / "tiny.yaml"]
    command += [*settings, cache("layers:1,head_warmup_steps:4"), f"++exp_manager.explicit_log_dir={tmp_path}/ranks"]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    alone = train(*settings, "model.train_ds.batch_size=4", cache("layers:1,head_warmup_steps:4", "own"))
    assert Run(tmp_path / "ranks").column() == pytest.approx(alone.column(), rel=1e-4)
    assert len(cache.files()) == len(cache.files("own")) == 2 * 13 + 5


def test_top_layers_are_dropped_and_the_rest_standardised_for_fresh_heads(train, base, cache, tensors, tmp_path):
    fresh = "model.labels=[' ',a,b,c,d,e,f]", "+model.vocabulary_change=renew", "model.encoder.n_layers=1"
    run = train(base, *fresh, "+model.standardize_encoder_output=true", "~model.validation_ds", cache())
    assert "keeps the first 1 of these 2 layers" in run.stderr and "warning" not in run.stderr
    assert not any(name.startswith("encoder.layers.1.") for name in tensors(run.model))
    values = [
        memoryview(bytes(2) + contents[i : i + 2]).cast("f")[0]
        for contents in cache.files().values()
        for i in range(24, len(contents), 2)
    ]
    for channel in (values[c::16] for c in range(16)):
        assert sum(channel) / len(channel) == pytest.approx(0, abs=0.01)
        assert sum(x * x for x in channel) / len(channel) == pytest.approx(1, abs=0.01)


def test_trained_heads_keep_their_input(train, base):
    run = train(base, "+model.standardize_encoder_output=true")
    assert "left as it is" in run.stderr and run.column() == train(base, name="plain").column()


def test_the_plan_gives_time_and_disk_and_writes_nothing(asrtrain, train, base, cache, corpus, tmp_path):
    checked = asrtrain("check", "--config", corpus / "tiny.yaml", "--json", base, cache(), cwd=tmp_path)
    plan = json.loads(checked.stdout)["plan"]
    assert plan["expected_seconds"] > 0 and not (tmp_path / "cache").exists()
    run = train(base, cache())
    written = [*cache.files(), *(p for p in run.folder.glob("checkpoints/*") if not p.is_symlink())]
    assert 0.2 < sum(path.stat().st_size for path in written) / plan["disk_bytes"] < 1.3


def test_time_that_runs_out_while_caching_delivers_nothing(train, base, cache):
    run = train(base, cache(), RESUME, "+trainer.max_time=0.000001", status=2)
    assert "ran out before step 1" in run.stderr and not run.model.exists()
    assert len(train(base, cache(), RESUME).column()) == 6
