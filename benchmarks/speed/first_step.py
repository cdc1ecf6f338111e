"""Where the seconds go, from the command `train-chat` to the end of its first step."""

import time

from turns import Worker, heading, row, spread

import helpers

ROUNDS = 3


def profile(scratch: str) -> None:
    data = helpers.sample_path("persona_sample.csv")
    runs: dict[str, list[dict[str, float]]] = {"First run": [], "Again": [], "Without `scan`": []}
    for number in range(ROUNDS):
        for name, done in runs.items():
            scan = name != "Without `scan`"
            out = f"{scratch}/chat-{time.time_ns()}"
            arguments = ["train-chat", "--data", str(data), "--out", out, "--size", "laptop"]
            cache = f"{scratch}/compiled-{number}-{scan}"
            worker = Worker("in_command.py", cache=cache, arguments=arguments, scan=scan)
            worker.close()
            done.append(worker.facts)
    heading("Seconds to the end of `train-chat`'s first step", "", *runs)
    for phase in runs["First run"][0]:
        row(phase, *(spread([facts[phase] for facts in done], 1) for done in runs.values()))
