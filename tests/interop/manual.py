"""Reads the Markdown pages: their code blocks, commands, links and anchors."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
USER_PAGES = [page for page in PAGES if re.match(r"README|docs/(?!contributing/)", page)]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SHELLS = ["sh", "bash", "shell", "console"]


def blocks(page, language):
    return [block for kind, block in FENCE.findall(PAGES[page]) if kind == language]


def commands(block):
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in block.replace("\\\n", "").splitlines()]
    return [line for line in lines if line]


def shown_commands(page):
    return [command for kind, block in FENCE.findall(PAGES[page]) if kind in SHELLS for command in commands(block)]


def relative_links(text):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r"^\[[^]]+\]: +(\S+)", prose, re.MULTILINE)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", text), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return [f"{name}-{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)]


def with_vendors(configuration, maiagent_url, chatbot, others):
    """A file that a page shows, with a test's own MaiAgent and its other replacements."""
    replacements = {"https://api.maiagent.ai": maiagent_url, "0b6f3c1e-0000-4000-8000-000000000001": chatbot} | others
    for shown, actual in replacements.items():
        assert configuration.count(shown) == 1, shown
        configuration = configuration.replace(shown, actual)
    return configuration


def chat_configuration(maiagent_url, chatbot, small_url):
    """The file that the page on chat applications shows, with its vendors replaced."""
    [configuration] = blocks("docs/chat-applications.md", "toml")
    return with_vendors(configuration, maiagent_url, chatbot, {"http://127.0.0.1:8000": small_url})
