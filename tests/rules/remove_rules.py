"""Removes one rule of src/history at a time, and checks that the property test which guards it then fails.

Every removal is compiled into one copy of the source, where the variable WITHOUT_RULE chooses among them.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
COPY = ROOT / "target/rules/source"
# Cargo would take the copy's build for the project's own, so they share no folder.
BUILD = ROOT / "target/rules/build"

HEARD = "every_new_item_is_heard"
PRIVATE = "no_thread_holds_anything_of_another_person"
INSTRUCTIONS = "a_vendor_that_applies_each_update_has_the_requests_instructions"
FORGOTTEN = "a_question_that_was_edited_or_deleted_is_forgotten_unless_the_history_is_tolerant"


class Rule(NamedTuple):
    name: str
    test: str
    file: str
    expression: str
    without_rule: str


RULES = [
    Rule(
        "text added around a question is sent",
        HEARD,
        "alignment.rs",
        "Unheard { first_item: point.items, added_text }",
        "Unheard { first_item: point.items, added_text: None }",
    ),
    Rule("a shorter question is contained", HEARD, "question.rs", "find_run(heard, &digests).is_some()", "true"),
    Rule(
        "older exchanges are compared",
        HEARD,
        "transcript.rs",
        "older.compare(&self.start)",
        "Agreement::Same",
    ),
    Rule(
        "a repeat by id has the stored content",
        HEARD,
        "echo.rs",
        "self.has(exchange, item, *entry) || self.is_shortened_question(exchange, item)",
        "true",
    ),
    Rule("no other thread has had the history", PRIVATE, "search.rs", "counts[index] == 1", "true"),
    Rule(
        "other instructions need evidence",
        PRIVATE,
        "alignment.rs",
        "!has_same_instructions && !is_compacting_own_thread",
        "false",
    ),
    Rule(
        "other metadata needs evidence",
        PRIVATE,
        "alignment.rs",
        "heard.destination.metadata != request.destination.metadata",
        "false",
    ),
    Rule(
        "dropped results need evidence",
        PRIVATE,
        "evidence.rs",
        "may_rewrite || self.is_by_id || self.is_in_open_loop",
        "loss == Loss::ServerResults || may_rewrite || self.is_by_id || self.is_in_open_loop",
    ),
    Rule("what was lost earlier needs evidence", PRIVATE, "alignment.rs", "heard.holds_more", "false"),
    Rule("only digits may differ in a line", INSTRUCTIONS, "instructions.rs", "new.shape() != old.shape()", "false"),
    Rule(
        "the line that is replaced is plain",
        INSTRUCTIONS,
        "instructions.rs",
        "shape_counts.get(&old.shape()) != Some(&1)",
        "false",
    ),
    Rule(
        "a removed line is withdrawn",
        INSTRUCTIONS,
        "instructions.rs",
        "current.next()?",
        "match current.next() { Some(next) => next, None => break }",
    ),
    Rule(
        "only a tolerant history loses messages",
        FORGOTTEN,
        "evidence.rs",
        "self.mode == Some(HistoryMode::Tolerant) && shows_owner",
        "shows_owner",
    ),
]


def copy_with_switches():
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git", "node_modules"))
    for rule in RULES:
        path = COPY / "src/history" / rule.file
        source = path.read_text()
        if source.count(rule.expression) != 1:
            sys.exit(f"{rule.file} should have this expression once: {rule.expression}")
        switch = (
            f'(if crate::history::is_without("{rule.name}") {{ {rule.without_rule} }} else {{ {rule.expression} }})'
        )
        path.write_text(source.replace(rule.expression, switch))
    with (COPY / "src/history/mod.rs").open("a") as module:
        module.write('fn is_without(rule: &str) -> bool { std::env::var("WITHOUT_RULE").as_deref() == Ok(rule) }\n')


def run_tests(name_filter, without_rule):
    environment = {**os.environ, "CARGO_TARGET_DIR": str(BUILD), "WITHOUT_RULE": without_rule}
    command = ["cargo", "test", "--locked", "--lib", f"history::properties::{name_filter}"]
    return subprocess.run(command, cwd=COPY, env=environment, capture_output=True, text=True, check=False)


def main():
    copy_with_switches()
    with_every_rule = run_tests("", without_rule="")
    if with_every_rule.returncode != 0:
        sys.exit(with_every_rule.stdout + with_every_rule.stderr)

    unguarded = []
    for rule in RULES:
        # A test that only counted too few turns has found no fault.
        fault = re.search(r"^seed \d+: .*", run_tests(rule.test, rule.name).stdout, re.MULTILINE)
        print(f"{rule.name}: {fault[0][:100] if fault else 'NO FAULT FOUND'}", flush=True)
        if not fault:
            unguarded.append(rule.name)
    if unguarded:
        sys.exit(f"No test guards these rules: {unguarded}")


if __name__ == "__main__":
    main()
