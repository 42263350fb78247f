"""Fails the program's allocations and file operations one at a time, through inject.c.

Ordinarily each command fails once at each of a spread of places. ASRTRAIN_THOROUGH=1 fails every call.
"""

import collections
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import zlib
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]
THOROUGH = bool(os.environ.get("ASRTRAIN_THOROUGH"))
MANIFEST = "audio/manifest.json"

# Each command, what it makes, and how many of its operations are ordinarily failed.
COMMANDS = {
    "resume": (
        "--config tiny.yaml trainer.max_steps=4 +exp_manager.checkpoint_callback_params.every_n_train_steps=1",
        "run/checkpoints/tiny.nemo",
        36,
    ),
    "fine-tune": (
        "--config tiny.yaml +init_from_nemo_model=run/checkpoints/tiny.nemo exp_manager.explicit_log_dir=new "
        "+model.validation_ds.skip_bad_lines=bad.txt",
        "new/checkpoints/tiny.nemo",
        8,
    ),
    "convert": ("convert --model packed.nemo --output out.safetensors", "out.safetensors", 6),
    "eval": (f"eval --model run/checkpoints/last.safetensors --manifest {MANIFEST} --output out.json", "out.json", 200),
    "export": ("export --model packed.nemo --format sherpa-onnx --output out", "out/joiner.onnx", 12),
    "lm": (f"lm --model packed.nemo --text {MANIFEST} --output out.arpa", "out.arpa", 4),
    "prepare": ("prepare csv table.csv --output out/train.json", "out/train.json", 6),
    "tokenizer": (f"tokenizer --manifest {MANIFEST} --type char --output out", "out/characters.json", 6),
}

# A file that cannot be read or found may be the config (2) or the data (3). Any other failure is of a resource (4).
READS = {"access", "stat", "fstat", "pread", "fread", "__uflow"}

Call = collections.namedtuple("Call", "name site heap")


def run(arguments, folder, fails=lambda call: False, on_copy_ended=None):
    """Asks `fails` about each operation or, given `on_copy_ended`, about each allocation."""
    ours, theirs = socket.socketpair()
    env = os.environ | {"ASRTRAIN_FAULT_CHANNEL": str(theirs.fileno()), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    env |= {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}  # what that cache holds would count as in use
    env |= {"ASRTRAIN_FAULT_ALLOCATIONS": "1"} if on_copy_ended else {}
    command = [os.environ["ASRTRAIN_FAULTY"], *arguments.split()]
    with ours, tempfile.TemporaryFile("w+") as log, ours.makefile() as lines:
        with theirs:
            child = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, pass_fds=[theirs.fileno()])
        for line in lines:
            name, heap, *site = line.split()
            call = Call(name, tuple(site), int(heap))
            answer = fails(call)
            ours.sendall(bytes([answer]))
            if answer and on_copy_ended:
                on_copy_ended(call, int(next(lines)))
        status = child.wait()
        log.seek(0)
        return status, log.read()


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A folder with audio, a vocabulary and a run of two steps."""
    folder = tmp_path_factory.mktemp("template")
    shutil.copytree(TESTS / "fixtures/audio", folder / "audio")
    shutil.copy(TESTS / "fixtures/windowed_subwords/manifest.json", folder / MANIFEST)
    shutil.copy(TESTS / "fixtures/windowed_subwords/model.nemo", folder / "packed.nemo")
    shutil.copytree(TESTS / "formats/1/subwords", folder / "subwords")
    shutil.copy(TESTS / "formats/tiny.yaml", folder)
    (folder / "table.csv").write_text("path,text\naudio/0.flac,red hen\naudio/2.flac,no\n")
    status, messages = run("--config tiny.yaml", folder)
    assert status == 0, messages
    return folder


@pytest.fixture
def fresh_copy(template, tmp_path):
    def copy():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(template, tmp_path / "copy", symlinks=True)

    return copy


@functools.lru_cache(16)
def check_checksums(contents):
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    for name, crc in json.loads(header["__metadata__"]["asrtrain.tensor_crc32"]).items():
        first, end = header[name]["data_offsets"]
        assert zlib.crc32(contents[start + first : start + end]) == int(crc, 16)


def check_nothing_is_lost(folder, result, expected):
    """Every checkpoint is whole, none is older than the run's start, and a result is whole or absent."""
    checkpoints = sorted(folder.glob("run/checkpoints/step-*.safetensors*"))
    checkpoints = [path for path in checkpoints if path.suffix != ".partial"]
    assert checkpoints[-1].name >= "step-00000002"
    for path in checkpoints:
        check_checksums(path.read_bytes())
    assert (folder / "run/metrics.jsonl").read_text().startswith('{"step": 1,')
    assert not (folder / result).exists() or (folder / result).read_bytes() in expected


def undisturbed(name, template, folder):
    """The command's operations, and what its result may hold: the new contents, or the old."""
    arguments, result, _ = COMMANDS[name]
    calls = []
    status, messages = run(arguments, folder, lambda call: calls.append(call[:2]) or False)
    assert status == 0 and "leaked" not in messages, messages
    return calls, [path.read_bytes() for path in (folder / result, template / result) if path.exists()]


def spread(items, count):
    return items if THOROUGH or len(items) <= count else [items[i * len(items) // count] for i in range(count)]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_failed_operation_is_reported_or_harmless(name, template, fresh_copy):
    arguments, result, count = COMMANDS[name]
    calls, expected = undisturbed(name, template, fresh_copy())
    # Threads change the order of the calls, but not how often each site comes.
    faults = [(site, nth) for site, n in collections.Counter(calls).items() for nth in range(n if THOROUGH else 1)]
    outcomes, wrong = collections.Counter(), []
    reads, writes = ([fault for fault in faults if (fault[0][0] in READS) == is_read] for is_read in (True, False))
    for site, nth in spread(reads, count // 2) + spread(writes, count // 2):
        folder, seen = fresh_copy(), itertools.count()
        status, messages = run(arguments, folder, lambda call: call[:2] == site and next(seen) == nth)  # noqa: B023
        outcomes[status] += 1
        try:
            assert status in ({0, 2, 3, 4} if site[0] in READS else {0, 4})
            assert ("error: " in messages) == (status != 0) and "leaked" not in messages
            check_nothing_is_lost(folder, result, expected)
            assert status == 0 or not list(folder.rglob("*.partial"))
            if status != 0 and nth == 0 and THOROUGH:
                status, messages = run(arguments, folder)
                assert status == 0
            assert status != 0 or (folder / result).read_bytes() == expected[0]
        except AssertionError as error:
            wrong.append(f"{site[0]} {' '.join(site[1])}, call {nth}: exit {status}, {error!s:.99}\n{messages[-300:]}")
    print(f"{name}: exit codes of {outcomes.total()} failed operations: {dict(outcomes)}")
    assert not wrong, "\n".join(wrong)
    assert outcomes[4]


@pytest.mark.parametrize(
    "arguments, mine",
    [
        (f"init --model packed.nemo --manifest {MANIFEST} --output mine.yaml", "mine.yaml"),
        ("transcribe --model packed.nemo audio/0.flac --format srt --output audio/", "audio/0.srt"),
    ],
)
def test_a_file_that_cannot_be_seen_is_not_replaced(arguments, mine, fresh_copy):
    def survives(fails):
        folder = fresh_copy()
        (folder / mine).write_text("my own work")
        run(arguments, folder, fails)
        return any(path.is_file() and path.read_bytes() == b"my own work" for path in folder.rglob("*"))

    calls = []
    assert survives(lambda call: calls.append(call[:2]) or False)
    sites = {site for site in calls if site[0] in ("stat", "access")}
    assert sites and all(survives(lambda call, site=site: call[:2] == site) for site in sites)


@pytest.mark.parametrize("name", COMMANDS if THOROUGH else ["resume"])
def test_a_failed_allocation_ends_the_program_cleanly(name, template, fresh_copy):
    arguments, result, _ = COMMANDS[name]
    _, expected = undisturbed(name, template, fresh_copy())
    folder, sites, failed = fresh_copy(), set(), []

    def fails(call):
        is_new = call.site not in sites
        sites.add(call.site)
        return THOROUGH or is_new

    def on_copy_ended(call, status):
        assert status == 4, call
        check_nothing_is_lost(folder, result, expected)
        failed.append(call)

    status, messages = run(arguments, folder, fails, on_copy_ended)
    print(f"{name}: {len(failed)} failed allocations at {len(sites)} sites")
    assert status == 0 and (folder / result).read_bytes() == expected[0]
    assert messages.count("error: out of memory") == len(failed) > 20


@pytest.mark.skipif(bool(os.environ.get("ASRTRAIN_SANITIZE")), reason="a sanitizer has a heap of its own")
def test_memory_stays_flat(fresh_copy):
    """The heap is read as each row of metrics is flushed. Its least value leaves out what the loader has in hand."""
    steps, heap = 20_000 if THOROUGH else 400, []
    arguments = f"--config tiny.yaml trainer.max_steps={steps} +trainer.val_check_interval={steps // 20}"
    status, messages = run(arguments, fresh_copy(), lambda call: call.name == "fflush" and bool(heap.append(call.heap)))
    assert status == 0 and len(heap) > steps, messages
    early, late = min(heap[steps // 4 : steps // 2]), min(heap[steps * 3 // 4 : steps])
    print(f"heap in use: {early} bytes in the second quarter of {steps} steps, and {late} in the last")
    assert late - early < 4096
