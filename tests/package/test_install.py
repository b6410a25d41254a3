"""The crate and the repository each install a binary that needs nothing from the checkout."""

import os
from pathlib import Path

import pytest
from installed import NAME, STEM, assert_runs_the_demo, run
from manual import ROOT

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute()


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    """The directory of the unpacked crate."""
    directory = tmp_path_factory.mktemp("crate")
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", "--target-dir", directory)
    # With the archive's old times, cargo would take an earlier run's binary for fresh.
    run("tar", "--extract", "--touch", "--file", directory / f"package/{STEM}.crate", cwd=directory)
    return directory / STEM


@pytest.fixture
def repository():
    """The URL of a repository whose one commit is the working tree, committed or not."""
    # Cargo keeps a clone and a build for each URL, so this one is fixed.
    path = ROOT / "target/package/snapshot.git"
    git = ["git", "--git-dir", path, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", "--quiet", "--bare", path)
    run(*git, "add", "--all")
    run(*git, "update-ref", "HEAD", run(*git, "commit-tree", "-m", "Snapshot", run(*git, "write-tree").strip()).strip())
    return path.as_uri()


def install_and_demo(directory, *source):
    own = TARGET / "debug" / NAME
    before = own.exists() and own.stat().st_mtime_ns
    # The checkout's dependencies are reused. A profile of its own keeps this package's files apart from the checkout's.
    apart = [f"--config=profile.dev.package.{NAME}.{setting}=false" for setting in ["debug", "incremental"]]
    places = ["--root", directory, "--target-dir", directory / "target"]
    run("cargo", "install", "--locked", "--debug", *source, *places, *apart, CARGO_BUILD_BUILD_DIR=str(TARGET))
    assert before == (own.exists() and own.stat().st_mtime_ns)

    assert os.listdir(directory / "bin") == [NAME]
    assert_runs_the_demo(directory / "bin" / NAME)


def test_the_crate_has_its_licence_and_nothing_that_git_ignores(crate):
    packed = {str(path.relative_to(crate)) for path in crate.rglob("*") if path.is_file()}
    assert {"LICENSE", "README.md", "Cargo.lock"} <= packed
    known = run("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    assert packed - set(known) <= {"Cargo.toml.orig", ".cargo_vcs_info.json"}


def test_the_crate_installs(crate, tmp_path):
    install_and_demo(tmp_path, "--path", crate)


def test_the_repository_installs(repository, tmp_path):
    # The name is needed, because fuzz/ is a package with binaries too.
    install_and_demo(tmp_path, "--git", repository)
