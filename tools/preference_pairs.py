"""Writes the replies of data/preferences_sample.csv again, for the prompts that it has.

    python -m tools.preference_pairs

SmolLM2 replies to each prompt several times. Of the first sentences, that with the smallest share
of long words is chosen, and that with the largest is rejected.
"""

import csv
import re

import helpers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = 8  # for each prompt
LONG = 8  # letters


def long_word_share(text: str) -> float:
    words = re.findall("[A-Za-z]+", text)
    return sum(len(word) >= LONG for word in words) / len(words)


def explanations(replies: list[str], prompt: str) -> list[str]:
    """The first sentences that are whole, name their subject, and are more than a greeting."""
    subject = prompt.rstrip("?").split()[-1]
    matches = (re.match(r"[A-Z][^\n.!?]*\.(?=\s|$)", reply) for reply in replies)
    sentences = {match[0] for match in matches if match}
    return sorted(x for x in sentences if subject in x.lower() and len(x.split()) >= 10)


def main() -> None:
    path = helpers.sample_path("preferences_sample.csv")
    with path.open(encoding="utf-8", newline="") as file:
        prompts = [row["prompt"] for row in csv.DictReader(file)]
    replies = helpers.chat(
        helpers.load_model(MODEL),
        helpers.load_tokenizer(MODEL),
        [prompt for prompt in prompts for _ in range(SAMPLES)],
        max_new_tokens=32,
        do_sample=True,
        temperature=0.9,
        batch_size=64,
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["prompt", "chosen", "rejected"])
        for number, prompt in enumerate(prompts):
            own = replies[number * SAMPLES : (number + 1) * SAMPLES]
            ranked = sorted(explanations(own, prompt), key=long_word_share)
            if ranked and long_word_share(ranked[0]) < long_word_share(ranked[-1]):
                writer.writerow([prompt, ranked[0], ranked[-1]])


if __name__ == "__main__":
    main()
