"""A worker: Ollama, in float32 and quantised. Each of its steps times one of `KINDS`, in turn.

Ollama looks for its maker's servers, so start this under `NO_NETWORK`.
"""

import itertools
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from turns import Clock, job

KINDS = "F32", "Q8_0", "Q4_0"
ADDRESS = "127.0.0.1", 11434
# With processes of its own too, so that the server ends when the worker does.
NO_NETWORK = ["unshare", "--net", "--map-root-user", "--pid", "--fork"]
NO_NETWORK += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def post(**request: Any) -> dict[str, Any]:
    body = json.dumps(request | {"stream": False}).encode()
    with urlopen("http://{}:{}/api/generate".format(*ADDRESS), body) as answer:
        return json.load(answer)


def write(kind: str, tokens: int, prompt: str) -> dict[str, Any]:
    options = {"num_predict": tokens, "temperature": 0, "repeat_penalty": 1, "num_ctx": 128}
    return post(model=kind, prompt=prompt, raw=True, options=options)


def main(program: str, home: str, prompts: list[str], tokens: int) -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    variables = {
        "HOME": home,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": str(len(prompts)),
    }
    subprocess.Popen([program, "serve"], env=variables, stdout=subprocess.DEVNULL)
    for _ in range(300):
        with socket.socket() as trial:
            if trial.connect_ex(ADDRESS) == 0:
                break
        time.sleep(0.1)
    for kind in KINDS:
        Path(home, "Modelfile").write_text(f"FROM {kind}.gguf\n", "utf-8")
        subprocess.run([program, "create", kind], cwd=home, env=variables, check=True)

    clock = Clock()
    with ThreadPoolExecutor(len(prompts)) as pool:
        for kind in itertools.cycle(KINDS):
            write(kind, 2, "Warm")
            started = time.perf_counter()
            replies = list(pool.map(partial(write, kind, tokens), prompts))
            seconds = time.perf_counter() - started
            written = sum(reply["eval_count"] for reply in replies)  # it may end a text early
            clock.notes[kind] = seconds * tokens * len(prompts) / written
            clock.notes[f"{kind} texts"] = [reply["response"] for reply in replies]
            post(model=kind, keep_alive=0)  # or it would find these prompts in its cache next time
            clock.tick(0)


if __name__ == "__main__":
    main(**job())
