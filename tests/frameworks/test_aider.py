"""aider puts a reminder after the last question only. An edit moves its invented exchange about the open files."""

import json
import subprocess

import pytest
from hearing import ANSWERS, QUESTIONS, WITH_AND_WITHOUT_A_CHAT_ID, assert_heard

FILE = "stock.py"
COMMIT_MESSAGE = "Update the stock"
QUIET = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings", "--no-gitignore"]

pytestmark = [pytest.mark.parametrize("program", ["aider"]), WITH_AND_WITHOUT_A_CHAT_ID]


def git(project, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=project, env={"HOME": str(project.parent)}, text=True)


def is_about_a_commit(message):
    return "commit message" in message["content"]


@pytest.fixture
def chat(run, vendor, headers, project, tmp_path):
    """Types QUESTIONS in a repository with one file. Returns the vendor's conversations, without those for commits."""
    (project / FILE).write_text("STOCK = 0\n")
    (tmp_path / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.invalid\n")
    git(project, "init", "--quiet")
    git(project, "add", FILE)
    git(project, "commit", "--quiet", "--message", "Start")

    # aider downloads a price list unless it finds a recent one that is not empty.
    caches = tmp_path / ".aider/caches"
    caches.mkdir(parents=True)
    (caches / "model_prices_and_context_window.json").write_text('{"unused": {}}')
    settings = [{"name": "aider/extra_params", "extra_params": {"extra_headers": headers}}]
    (tmp_path / ".aider.model.settings.yml").write_text(json.dumps(settings))

    def chat(replies, *files):
        remaining = iter(replies)
        vendor.otherwise = lambda message: [COMMIT_MESSAGE if is_about_a_commit(message) else next(remaining)]
        typed = "".join(f"{question}\n" for question in QUESTIONS)
        printed = run("aider", "--model", "openai/maiagent", *QUIET, *files, typed=typed)
        assert [answer for answer in ANSWERS if answer in printed] == ANSWERS
        return [messages for messages in vendor.conversations.values() if not is_about_a_commit(messages[0])]

    return chat


@pytest.mark.parametrize("files", [[], [FILE]], ids=["no_file", "open_file"])
def test_a_chat_without_edits_keeps_its_thread_with_a_chat_id(chat, headers, files):
    assert_heard(chat(ANSWERS, *files), QUESTIONS, [4] if headers else [1, 1, 1, 1])


def test_an_edit_costs_one_rebuild_with_a_chat_id(chat, headers, project):
    edit = f"{ANSWERS[1]}\n\n{FILE}\n```\nSTOCK = 1\n```\n"
    conversations = chat([ANSWERS[0], edit, *ANSWERS[2:]], FILE)
    assert (project / FILE).read_text() == "STOCK = 1\n"
    assert git(project, "log", "-1", "--format=%s").strip() == COMMIT_MESSAGE
    assert_heard(conversations, QUESTIONS, [2, 2] if headers else [1, 1, 1, 1])
    assert "STOCK = 1" in conversations[-1][0]["content"]
