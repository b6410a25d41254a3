"""Arguments: what a user says, and a question. Prints the memory that is nearest to the question."""

import sys

from mem0 import Memory

said, question = sys.argv[1:]
# By default its vectors are in /tmp/qdrant, which all runs would share.
memory = Memory.from_config({"vector_store": {"config": {"path": "vectors"}}})
memory.add(said, user_id="ann")
print(memory.search(question, filters={"user_id": "ann"})["results"][0]["memory"])
