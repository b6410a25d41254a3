"""Collects the licences of the code that is linked into the binary."""

import json
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from project import output

Crate = dict[str, Any]
LICENCE_FILE = re.compile(r"(licen[cs]e|unlicense|copying|copyright|notice)\b", re.IGNORECASE)
GLIBC = """\
This binary is linked statically with the GNU C Library, copyright the Free Software Foundation and others.
Its source is at https://sourceware.org/glibc/, and its licence follows. To link with another version of
the library, build responses-bridge from its source.

"""


def write_notices(directory: Path, target: str) -> None:
    directory.mkdir()
    rust_documents = Path(output("rustc", "--print", "sysroot")) / "share/doc/rust"
    shutil.copy(rust_documents / "COPYRIGHT-library.html", directory / "rust-standard-library.html")
    (directory / "crates.txt").write_text(of_crates(target, rust_documents / "licenses"), encoding="utf-8")
    if target.endswith("linux-gnu"):
        (directory / "glibc.txt").write_text(GLIBC + read(Path("/usr/share/common-licenses/LGPL-2.1")))


def of_crates(target: str, standard_texts: Path) -> str:
    """Gives each text once, below the crates that have it."""
    crates_by_text = defaultdict(list)
    for crate in linked_crates(target):
        line = f"{crate['name']} {crate['version']} ({crate['license']}) {crate['repository'] or ''}".strip()
        for text in own_texts(crate) or [standard_text(crate, standard_texts)]:
            crates_by_text[text].append(line)
    sections = ["\n".join([*lines, "", text]) for text, lines in crates_by_text.items()]
    opening = "responses-bridge includes these crates, unchanged. The address beside each one has its source."
    return f"\n\n{'=' * 100}\n".join([opening, *sections]) + "\n"


def linked_crates(target: str) -> list[Crate]:
    # Unlike the metadata, the tree leaves out what only tests, macros and unused features need.
    flags = ["--locked", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none"]
    linked = {tuple(line.split()[:2]) for line in output("cargo", "tree", *flags).splitlines()}
    metadata = output("cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", target)
    dependencies = [crate for crate in json.loads(metadata)["packages"] if crate["source"]]
    return [crate for crate in dependencies if (crate["name"], f"v{crate['version']}") in linked]


def own_texts(crate: Crate) -> list[str]:
    """Includes those of the C libraries and tables that a crate bundles."""
    paths = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
    texts = [read(path) for path in paths if path.is_file() and LICENCE_FILE.match(path.name) and path.suffix != ".rs"]
    return list(dict.fromkeys(texts))


def standard_text(crate: Crate, standard_texts: Path) -> str:
    """For a crate that is published without its licence file."""
    path = standard_texts / f"{crate['license']}.txt"
    if not path.exists():
        sys.exit(f"The crate {crate['name']} has no licence file, and Rust has no text of {crate['license']}.")
    authors = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
    return read(path).replace("<year> <copyright holders>", authors)


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip("\n")
