"""Arguments: a question, then passages. Indexes the passages, and answers from the nearest one."""

import sys

from haystack import Document
from haystack.components.embedders import OpenAIDocumentEmbedder, OpenAITextEmbedder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryEmbeddingRetriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore

question, *passages = sys.argv[1:]
store = InMemoryDocumentStore()
store.write_documents(OpenAIDocumentEmbedder().run([Document(content=text) for text in passages])["documents"])
vector = OpenAITextEmbedder().run(question)["embedding"]
[nearest] = InMemoryEmbeddingRetriever(store, top_k=1).run(vector)["documents"]
print(OpenAIChatGenerator().run([ChatMessage.from_user(f"{nearest.content}\n{question}")])["replies"][0].text)
