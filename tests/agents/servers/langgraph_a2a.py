"""Starts `langgraph dev`, which reads its settings from the working directory."""

import json
import os
import sys
from pathlib import Path

from shop import PORT

here = Path(__file__).parent
settings = {"dependencies": [str(here)], "graphs": {"shop": f"{here}/graph.py:graph"}}
Path("langgraph.json").write_text(json.dumps(settings))
program = Path(sys.executable).with_name("langgraph")
os.execv(program, [program, "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(PORT)])
