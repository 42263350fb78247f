"""A stalled run says why, once, and a healthy one says nothing."""

import json
import random

import pytest
from conftest import WORDS

STALLED = "training has stalled"
NO_VALIDATION = "~model.validation_ds"
TOO_SLOW = NO_VALIDATION, "model.optim.lr=1e-6"


@pytest.fixture
def mismatched(corpus, tmp_path):
    """Each clip comes with many texts, so that the pairs cannot be learnt by heart."""
    rng = random.Random(1)
    with open(tmp_path / "mismatched.json", "w") as manifest:
        for i in range(400):
            line = {"audio_filepath": f"{corpus}/train{i % 13}.wav", "text": " ".join(rng.choices(WORDS, k=2))}
            print(json.dumps(line), file=manifest)
    return f"model.train_ds.manifest_filepath={tmp_path}/mismatched.json"


def test_a_rate_too_small_is_named_once_even_across_a_resume(train):
    first = train(*TOO_SLOW, "trainer.max_steps=500").stderr
    assert first.count(STALLED) == 1 and "after 250 steps" in first
    assert "too small" in first and "model.optim.lr=0.001" in first
    later = train(*TOO_SLOW, "trainer.max_steps=750", "+exp_manager.resume_if_exists=true")
    assert later.column("step")[-1] == 750 and STALLED not in later.stderr


def test_mismatched_transcripts_are_named_and_matching_ones_are_not(train, mismatched):
    healthy = train(NO_VALIDATION, "trainer.max_steps=1000", name="healthy")
    assert STALLED not in healthy.stderr
    # The healthy model listens at first. Rounding decides whether it has stopped by step 500 or only by the next look.
    for name, start in ("scratch", []), ("tuned", [f"+init_from_nemo_model={healthy.model}"]):
        stderr = train(NO_VALIDATION, mismatched, *start, "trainer.max_steps=1000", name=name).stderr
        assert stderr.count(STALLED) == 1 and "do not belong to their clips" in stderr
        assert "model.train_ds.manifest_filepath" in stderr


def test_a_good_model_may_be_tuned_at_any_low_rate(train):
    model = train(NO_VALIDATION, "trainer.max_steps=400", "model.optim.lr=1e-2", name="good").model
    assert STALLED not in train(*TOO_SLOW, f"+init_from_nemo_model={model}", "trainer.max_steps=250").stderr


def test_a_rate_too_large_is_named(train):
    stderr = train(NO_VALIDATION, "model.optim.lr=1", "trainer.max_steps=1000").stderr
    assert STALLED in stderr and "too large" in stderr


def test_looking_at_the_model_changes_no_bit(train, tensors):
    # The second run is diagnosed at its first end, so it is not looked at after step 250, as the first is.
    whole = train(*TOO_SLOW, "trainer.max_steps=260", name="whole")
    assert "after 210 steps" in train(*TOO_SLOW, "trainer.max_steps=210").stderr
    parts = train(*TOO_SLOW, "trainer.max_steps=260", "+exp_manager.resume_if_exists=true")
    assert "after 250 steps" in whole.stderr
    assert parts.column() == whole.column() and tensors(parts.model) == tensors(whole.model)


def test_a_strong_fastemit_is_suspected_first(train, mismatched):
    start, fastemit = f"+init_from_nemo_model={train(name='start').model}", "model.loss.warprnnt_numba_kwargs"
    stderr = train(NO_VALIDATION, mismatched, start, f"+{fastemit}.fastemit_lambda=0.2", "trainer.max_steps=500").stderr
    assert f"set {fastemit}.fastemit_lambda to" in stderr
