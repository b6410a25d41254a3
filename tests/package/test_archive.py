"""The release archive, made from the static binary that test_image.py has built."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from buildah import CACHE
from installed import NAME, STEM, assert_runs_the_demo, run
from manual import ROOT, relative_links

SCRIPT = [sys.executable, ROOT / "release/archive.py"]
TARGET = run("rustc", "--print", "host-tuple").strip()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    binary = CACHE / TARGET / "dist" / NAME
    return Path(run(*SCRIPT, "--binary", binary, "--output", tmp_path_factory.mktemp("archives")).strip())


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked")
    run("tar", "--extract", "--file", archive, cwd=directory)
    return directory / f"{STEM}-{TARGET}"


def test_its_checksum_is_right(archive):
    assert run("sha256sum", "--check", f"{archive.name}.sha256", cwd=archive.parent) == f"{archive.name}: OK\n"


def test_its_binary_is_static_and_runs_the_demo(unpacked):
    assert "(NEEDED)" not in run("readelf", "--dynamic", unpacked / NAME)
    assert_runs_the_demo(unpacked / NAME)


def test_it_has_what_the_readme_links_to(unpacked):
    links = relative_links((unpacked / "README.md").read_text())
    assert links and [link for link in links if not (unpacked / link.partition("#")[0]).exists()] == []


def test_it_has_the_licences_of_what_is_linked_in(unpacked):
    crates = (unpacked / "licenses/crates.txt").read_text()
    named = set(re.findall(r"^([\w-]+) \d+\.\d+\.\d+\S* \(", crates, re.MULTILINE))
    # The last of these has no licence file of its own.
    assert {"tokio", "aws-lc-sys", "option-ext", "vsimd"} <= named
    assert not {"proptest", "serde_derive"} & named
    # The holder of mimalloc, which is C code inside a crate.
    assert "Microsoft Corporation" in crates and "<copyright holders>" not in crates
    assert "LESSER GENERAL PUBLIC LICENSE" in (unpacked / "licenses/glibc.txt").read_text()


def test_a_tag_or_a_binary_of_another_version_is_refused(tmp_path):
    old = tmp_path / "old"
    old.write_text(f"#!/bin/sh\necho {NAME} 0.0.1\n")
    old.chmod(0o755)
    for flags, named in [([], f"is {NAME} 0.0.1"), (["--tag", "v0.0.1"], "The tag is v0.0.1")]:
        command = [*SCRIPT, "--binary", old, "--output", tmp_path, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 1 and named in done.stderr
    assert list(tmp_path.iterdir()) == [old]
