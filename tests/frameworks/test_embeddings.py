"""Programs that need a chat model and embeddings get both from one base URL, under their default names for them."""

import json

import pytest
from hearing import CLIENTS
from retrieval import ANSWER, PASSAGE, PASSAGES, QUESTION, configure


@pytest.fixture
def bridge_arguments(vendor, other, tmp_path):
    return ["--config", configure(vendor, other, tmp_path)]


@pytest.mark.parametrize("program", ["mem0"])
def test_mem0_stores_the_facts_that_the_vendor_extracts_and_finds_one(vendor, run):
    vendor.script = [[json.dumps({"memory": [{"text": passage} for passage in PASSAGES]})]]
    assert run(CLIENTS / "mem0_memory.py", "Here is how I care for things.", QUESTION) == f"{PASSAGE}\n"
    [message] = vendor.only_conversation()
    assert "Here is how I care for things." in message["content"]


@pytest.mark.parametrize("program", ["haystack"])
def test_haystack_answers_from_the_nearest_passage(vendor, run):
    vendor.script = [[ANSWER]]
    assert run(CLIENTS / "haystack_search.py", QUESTION, *PASSAGES) == f"{ANSWER}\n"
    assert [message["content"] for message in vendor.only_conversation()] == [f"{PASSAGE}\n{QUESTION}"]
