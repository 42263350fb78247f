"""What `cmake --install` leaves works from any folder, even after it has been moved."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["ASRTRAIN"]).parent


def output_of(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def options(asrtrain):
    commands = re.findall(r"^  (\w+) ", asrtrain("--help").stdout, re.MULTILINE)
    return {name: re.findall(r"^  (--[\w-]+)", asrtrain(name, "--help").stdout, re.MULTILINE) for name in commands}


@pytest.mark.parametrize(
    "choice", ["--config=conformer_kr.yaml", "--config=conformer_kr", "--config-name=conformer_kr"]
)
def test_installed_configs_are_found_by_name(prefix, tmp_path, choice):
    text = output_of(prefix / "bin/asrtrain", "check", choice, cwd=tmp_path, status=2)
    assert f"using the installed config {prefix}/share/asrtrain/configs/conformer_kr.yaml" in text
    assert "manifest_filepath is ???" in text


def test_a_file_here_comes_first_and_a_wrong_name_gets_the_list(asrtrain, tmp_path):
    (tmp_path / "conformer_kr.yaml").write_text("name: mine\n")
    for name in "conformer_kr.yaml", "conformer_kr":
        assert asrtrain("check", "--config", name, cwd=tmp_path, status=2).stderr.startswith("conformer_kr.yaml:")
    assert "conformer_kr.yaml conformer_large.yaml" in asrtrain("--config", "kr.yaml", cwd=tmp_path, status=2).stderr


def test_the_installed_program_finds_the_installed_cuda_module(prefix):
    found = re.search(r"^cuda +(.*)", output_of(prefix / "bin/asrtrain", "--version"), re.MULTILINE)[1]
    if (BUILD / "libasrtrain_cuda.so").exists():
        assert Path(found).resolve() == next(prefix.glob("**/asrtrain/libasrtrain_cuda.so"))
    else:
        assert found == "not installed"


def test_no_library_is_taken_from_the_working_folder(prefix, tmp_path):
    programs = BUILD / "asrtrain", prefix / "bin/asrtrain"
    expected = [output_of(program, "--version", cwd=tmp_path) for program in programs]
    for name in "libc.so.6", "libcublasLt.so.12", "libcublasLt.so.13", "libcudnn_graph.so.9", "libnccl.so.2":
        (tmp_path / name).write_text("not a library")
    assert [output_of(program, "--version", cwd=tmp_path) for program in programs] == expected


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this system does not make Debian packages")
def test_the_deb_depends_on_its_libraries_and_not_on_cuda(tmp_path):
    output_of(
        "cpack",
        "--config",
        BUILD / "CPackConfig.cmake",
        "-G",
        "DEB",
        "-D",
        "CPACK_COMPONENTS_ALL=program",
        cwd=tmp_path,
    )
    (deb,) = tmp_path.glob("asrtrain_*.deb")
    depends, files = output_of("dpkg-deb", "--field", deb, "Depends"), output_of("dpkg-deb", "--contents", deb)
    assert "libdnnl" in depends and "libcurl" in depends and not re.search("cuda|cublas|cudnn|nccl|nvidia", depends)
    assert "./usr/bin/asrtrain" in files and "./usr/share/doc/asrtrain/copyright" in files and ".so" not in files


def test_the_man_page_has_every_option_and_example(asrtrain, prefix, options):
    page = output_of("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=output_of("zcat", *prefix.glob("**/man1/*")))
    assert "warning:" not in page
    for command, names in options.items():
        examples = asrtrain(command, "--help").stdout.split("Examples:\n")[1].splitlines()
        assert all(text.strip() in page for text in [f"asrtrain {command}", *names, *examples])


@pytest.mark.parametrize(
    "line, offered",
    [
        ("tr", "train transcribe"),
        ("--ver", "--version"),
        ("init --m", "--model --manifest"),
        ("a=1 --config-n", "--config-name"),
        ("check --config conformer_k", "conformer_kr.yaml"),
        ("check --config mi", "mine.yaml"),
        ("help sel", "selftest"),
        ("eval --model m", ""),
    ],
)
def test_bash_completes(prefix, tmp_path, line, offered):
    (tmp_path / "mine.yaml").touch()
    script = shlex.quote(str(prefix / "share/bash-completion/completions/asrtrain"))
    call = f"COMP_WORDS=(asrtrain {line}) COMP_CWORD={len(line.split())}; _asrtrain; echo ${{COMPREPLY[*]}}"
    assert output_of("bash", "-c", f"source {script}; {call}", cwd=tmp_path).strip() == offered
