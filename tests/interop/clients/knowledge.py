"""Programs in the style of OpenAI's guides on file inputs and on file search."""

import sys
from pathlib import Path

from openai import OpenAI

client = OpenAI()

if sys.argv[1] == "upload":
    with Path(sys.argv[2]).open("rb") as pdf:
        file = client.files.create(file=pdf, purpose="user_data")
    client.files.wait_for_processing(file.id)
    content = [{"type": "input_file", "file_id": file.id}, {"type": "input_text", "text": "What is in it?"}]
    response = client.responses.create(model="support", input=[{"role": "user", "content": content}])
    print(file.filename, response.output_text)
else:
    with client.responses.stream(
        model="support",
        input="How often do I descale it?",
        tools=[{"type": "file_search", "vector_store_ids": ["vs_manuals"]}],
        include=["file_search_call.results"],
    ) as stream:
        search, message = stream.get_final_response().output
    for result in search.results:
        print(f"{result.filename}: {result.text}")
    for citation in message.content[0].annotations:
        print(citation.type, citation.filename)
