"""DeepGNN's own engine, in a subprocess, since its faults end the process."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, need


def ask(questions):
    """Answers to `{folder: (partition count, [(method, arguments), ...])}`, by folder.

    A method can also be a sampler's class, with the arguments `(types, kind, size)`.
    """
    need("deepgnn")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("APPLICATIONINSIGHTS", "APPINSIGHTS"))
    }
    environment["APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "exchange.pickle")
        path.write_bytes(pickle.dumps(questions))
        command = [sys.executable, "-m", "tests.binary.real_engine", path]
        subprocess.run(command, env=environment, cwd=ROOT, check=True, timeout=300)
        return pickle.loads(path.read_bytes())


def answer(module, folder, partitions, queries):
    graph, answers = module.MemoryGraph(str(folder), list(range(partitions))), []
    for method, arguments in queries:
        print(folder, method, flush=True)  # shows which query ended the process
        if method.endswith("Sampler"):
            types, kind, size = arguments
            answers.append(getattr(module, method)(graph, types, kind).sample(size, seed=1))
        else:
            answers.append(getattr(graph, method)(*arguments))
    return answers


if __name__ == "__main__":
    from deepgnn.graph_engine.snark import client

    exchange = Path(sys.argv[1])
    asked = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps({name: answer(client, name, *asked[name]) for name in asked}))
