"""Reads the cases of the Berkeley Function Calling Leaderboard from its package, bfcl-eval (Apache-2.0)."""

import json
from dataclasses import dataclass
from importlib.metadata import distribution
from itertools import permutations
from pathlib import Path
from typing import Any

DATA = Path(str(distribution("bfcl-eval").locate_file("bfcl_eval/data")))
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
Call = tuple[str, dict[str, Any]]


@dataclass
class Case:
    id: str
    messages: list[dict[str, str]]
    tools: list[dict[str, Any]]
    # Each argument has a list of the values that are right, in which "" means that it may be left out.
    expected: list[Call]

    def right_calls(self) -> list[Call]:
        return [(name, first_choice(arguments)) for name, arguments in self.expected]

    def accepts(self, calls: list[Call]) -> bool:
        """Whether these are the expected calls, in any order."""
        return len(calls) == len(self.expected) and any(
            all(
                made[0] == wanted[0] and matches(made[1], wanted[1])
                for made, wanted in zip(order, self.expected, strict=True)
            )
            for order in permutations(calls)
        )


def load(category: str) -> list[Case]:
    name = f"BFCL_v4_{category}.json"
    answers = {} if category == "irrelevance" else {row["id"]: row for row in rows(DATA / "possible_answer" / name)}
    cases = []
    for row in rows(DATA / name):
        tools = [
            {**tool, "type": "function", "parameters": json_schema(tool["parameters"])} for tool in row["function"]
        ]
        calls = answers[row["id"]]["ground_truth"] if answers else []
        cases.append(Case(row["id"], row["question"][0], tools, [pair for call in calls for pair in call.items()]))
    return cases


def rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def json_schema(schema: Any) -> Any:
    """The leaderboard writes Python's names for types."""
    if not isinstance(schema, dict):
        return schema
    converted = {key: json_schema(value) for key, value in schema.items() if (key, value) != ("type", "any")}
    if isinstance(converted.get("type"), str):
        converted["type"] = JSON_TYPES.get(converted["type"], converted["type"])
    return converted


def first_choice(value: Any) -> Any:
    if isinstance(value, list):
        return [first_choice(item) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {key: choices_in(choices)[:1] for key, choices in value.items()}
    return {key: first_choice(choice[0]) for key, choice in chosen.items() if choice not in ([], [""])}


def matches(value: Any, expected: Any) -> bool:
    if isinstance(expected, dict) and isinstance(value, dict):
        return value.keys() <= expected.keys() and all(
            any(matches(value.get(key, ""), choice) for choice in choices_in(choices))
            for key, choices in expected.items()
        )
    if isinstance(expected, list) and isinstance(value, list):
        return len(value) == len(expected) and all(map(matches, value, expected))
    if isinstance(expected, str) and isinstance(value, str):
        return value.lower().replace(" ", "") == expected.lower().replace(" ", "")
    return bool(value == expected)


def choices_in(choices: Any) -> list[Any]:
    return choices if isinstance(choices, list) else [choices]
