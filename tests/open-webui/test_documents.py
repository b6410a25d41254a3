"""Open WebUI indexes and searches an attached file with embeddings from the bridge."""

from retrieval import ANSWER, EMBEDDING_MODEL, PASSAGE, PASSAGES, QUESTION, configure
from tasks import chats, replying


def test_the_vendor_gets_the_passage_that_is_nearest_to_the_question(vendor, other, start, tmp_path):
    vendor.otherwise = replying([ANSWER])
    # Each passage becomes a chunk, and only the nearest one is used.
    small_chunks = {"CHUNK_SIZE": "40", "CHUNK_OVERLAP": "0", "RAG_TOP_K": "1"}
    chat = start("--config", configure(vendor, other, tmp_path), RAG_EMBEDDING_MODEL=EMBEDDING_MODEL, **small_chunks)
    chat.choose("maiagent")
    chat.attach("care.txt", "\n\n".join(PASSAGES))
    chat.send(QUESTION)
    chat.expect_finished(ANSWER)

    [[heard]] = chats(vendor)
    assert [passage for passage in PASSAGES if passage in heard] == [PASSAGE]
    assert QUESTION in heard
