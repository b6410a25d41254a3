"""Files and vector stores, through both official SDKs."""

import pytest
from program import serving
from vendor import CHATBOT, KEY, KNOWLEDGE_BASE, MANUAL, PASSAGE

PROGRAMS = pytest.mark.parametrize("program", ["knowledge.py", "knowledge.mjs"])
PDF = b"%PDF-1.4 \xff the quarterly report"


@pytest.fixture
def backend():
    return "mai"


@pytest.fixture
def bridge(vendor, other, backend, tap, tmp_path):
    config = tmp_path / "bridge.toml"
    config.write_text(f"""
        backends.mai = {{ kind = "maiagent", base_url = "{vendor.url}", api_key_env = "KEY" }}
        backends.other = {{ kind = "chat", base_url = "{other.url}" }}
        vector_stores.manuals = {{ backend = "mai", target = "{KNOWLEDGE_BASE}" }}
        models.support = {{ backend = "{backend}", target = "{CHATBOT}" }}
    """)
    with serving("serve", "--config", config, "--store", "memory:", KEY=KEY) as address:
        yield tap.lead_to(address)


@PROGRAMS
def test_a_pdf_is_uploaded_and_asked_about(program, drive, vendor, tmp_path):
    (tmp_path / "第三季報告.pdf").write_bytes(PDF)
    vendor.script.append(["Figures."])
    assert drive(program, "upload", "第三季報告.pdf") == "第三季報告.pdf Figures.\n"
    [form] = vendor.uploads
    assert PDF in form and "第三季報告.pdf".encode() in form
    assert len(vendor.only_conversation()[0]["attachments"]) == 1


@PROGRAMS
@pytest.mark.parametrize("backend", ["mai", "other"])
def test_a_search_prints_the_same_on_either_backend(program, backend, drive, vendor, other):
    if backend == "mai":
        node = {"score": 0.9, "chatbot_text_node": {"filename": MANUAL, "text": PASSAGE}}
        vendor.script.append(["Monthly.", {"citations": [{"filename": MANUAL}], "citation_nodes": [node]}])
    else:
        other.calls.append({"name": "file_search", "arguments": '{"query": "descale"}'})
    assert drive(program, "search") == f"{MANUAL}: {PASSAGE}\nfile_citation {MANUAL}\n"
    if backend == "mai":
        [base] = vendor.only_conversation()[0]["query_metadata"]["knowledge_bases"]
        assert base["knowledge_base_id"] == KNOWLEDGE_BASE
    else:
        assert PASSAGE in other.requests[-1]["messages"][-1]["content"]


def test_the_sdk_lists_and_searches_stores_and_manages_files(client):
    [store] = client.vector_stores.list()
    [listed] = client.vector_stores.files.list(store.id)
    [hit] = client.vector_stores.search(store.id, query="descale")
    assert (store.id, hit.file_id, hit.content[0].text) == ("vs_manuals", listed.id, PASSAGE)

    lifetime = {"anchor": "created_at", "seconds": 3600}
    files = [client.files.create(file=(f"{n}.txt", b"{}"), purpose="vision", expires_after=lifetime) for n in range(3)]
    assert {file.id for file in client.files.list(limit=2)} == {file.id for file in files}
    assert client.files.delete(files[0].id).deleted
