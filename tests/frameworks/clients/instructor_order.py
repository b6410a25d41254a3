"""Arguments: a provider, and a question. Prints the order that the model describes."""

import sys

import instructor
from pydantic import BaseModel, field_validator


class Order(BaseModel):
    order_id: str
    item_count: int

    @field_validator("order_id")
    @classmethod
    def check_case(cls, order_id: str) -> str:
        if not order_id.isupper():
            raise ValueError("write the id in capitals")
        return order_id


provider, question = sys.argv[1:]
client = instructor.from_provider(f"{provider}/maiagent")
print(client.create(response_model=Order, messages=[{"role": "user", "content": question}]))
