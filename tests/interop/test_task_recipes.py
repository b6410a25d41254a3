"""The recipe with which each task page begins. Only its addresses and ids are changed."""

import pytest
import warm
from chat_vendor import ChatVendor
from manual import blocks, with_vendors
from order_server import PYTHON_SERVER, OrderServer
from program import serving
from vendor import CHATBOT, KEY, KNOWLEDGE_BASE, PASSAGE, call

KEYS = {"MAIAGENT_API_KEY": KEY, "INTRANET_KEY": "key-of-the-intranet"}


@pytest.fixture
def follow(vendor, offline, tmp_path):
    """Serves a page's first file, or the scripted chatbot if it has none, and returns what one of its programs prints."""

    def follow(page, program=0, replacements=None):
        variables = KEYS | {"MAIAGENT_BASE_URL": vendor.url, "MAIAGENT_CHATBOT_ID": CHATBOT}
        if files := blocks(page, "toml"):
            config = tmp_path / "bridge.toml"
            config.write_text(with_vendors(files[0], vendor.url, CHATBOT, replacements or {}))
            variables = KEYS | {"BRIDGE_CONFIG": str(config)}
        with serving("serve", "--store", "memory:", **variables) as address:
            script = tmp_path / "recipe.py"
            script.write_text(blocks(page, "python")[program].replace("127.0.0.1:8080", address))
            done = warm.run([script], env=offline | KEYS, cwd=tmp_path, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return follow


def shown_output(page):
    return blocks(page, "text")[0]


def test_a_named_chat_sends_the_vendor_only_its_new_question(follow, vendor):
    vendor.script += [["The motor."], ["Two years."]]
    assert follow("docs/conversations.md") == shown_output("docs/conversations.md")
    assert vendor.only_conversation()[-1]["content"] == "For how long?"


def test_the_bridge_runs_the_order_servers_tool(follow, vendor, offline):
    vendor.script += [[call("get_order", order_id="A1024")], lambda message: [message["content"].splitlines()[2]]]
    orders = OrderServer(PYTHON_SERVER, offline)
    orders.start()
    try:
        assert follow("docs/mcp.md", replacements={":9000": f":{orders.port}"}) == shown_output("docs/mcp.md")
    finally:
        orders.stop()


def test_a_search_is_limited_to_its_knowledge_base_and_cites_the_file(follow, vendor):
    vendor.script.append([PASSAGE, {"citations": [{"filename": "kettle.pdf"}]}])
    printed = follow("docs/knowledge.md", replacements={"3e9a5b44-0000-4000-8000-000000000003": KNOWLEDGE_BASE})
    assert printed == shown_output("docs/knowledge.md")
    [message] = vendor.only_conversation()
    assert [base["knowledge_base_id"] for base in message["query_metadata"]["knowledge_bases"]] == [KNOWLEDGE_BASE]


def test_an_uploaded_file_reaches_the_vendor(follow, vendor):
    vendor.script.append(["At nine."])
    assert follow("docs/knowledge.md", program=1) == "At nine.\n"
    [upload] = vendor.uploads
    assert b"We open at nine." in upload


def test_the_vendor_gets_the_files_knowledge_base_with_the_requests_labels(follow, vendor):
    vendor.script.append(["Ten percent."])
    assert follow("docs/access.md") == "Ten percent.\n"
    [message] = vendor.only_conversation()
    restriction = message["query_metadata"]
    [base] = restriction["knowledge_bases"]
    assert base["knowledge_base_id"] == "HANDBOOK-ID"
    assert base["faq_ids"] == ["00000000-0000-0000-0000-000000000000"]
    assert restriction["label_relations"]["conditions"] == [{"label_id": "SALES-LABEL-ID"}]


def test_the_spare_answers_with_its_instructions_while_maiagent_is_down(follow, vendor):
    vendor.shutdown()
    vendor.server_close()
    with ChatVendor() as spare:
        printed = follow("docs/outages.md", replacements={"http://127.0.0.1:8000": spare.url})
        spare.shutdown()
    assert printed == shown_output("docs/outages.md")
    assert "You cannot look up the manuals" in spare.requests[0]["messages"][0]["content"]


def test_a_person_is_exported_and_erased(follow, vendor):
    vendor.script.append(["Noted."])
    assert follow("docs/privacy.md") == shown_output("docs/privacy.md")
