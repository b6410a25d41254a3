"""Runs a Python program in a fork of a process that has the clients imported, since imports take most of a run."""

import multiprocessing
import os
import runpy
import sys
from subprocess import CompletedProcess

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "openai.resources",
        "agents",
        "anthropic.resources",
        "langchain.agents",
        "langchain_anthropic",
        "langchain_openai",
        "litellm",
        "llama_index.core.agent.workflow",
        "llama_index.llms.openai_like",
        "pydantic_ai.models.openai",
    ]
)


def run(command, *, env, cwd, timeout):
    outputs = [cwd / "stdout", cwd / "stderr"]
    process = CONTEXT.Process(target=become, args=(command, env, cwd, outputs))
    process.start()
    process.join(timeout)
    status = process.exitcode
    process.kill()
    assert status is not None, f"{command} timed out"
    return CompletedProcess(command, status, *(output.read_text() for output in outputs))


def become(command, env, cwd, outputs):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, output in enumerate(outputs, start=1):
        os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = list(map(str, command))
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
