"""Preferences and rewards."""

from tools.diagrams.kit import BLUE, GREEN, GREY, ORANGE, PINK, Sheet, diagram


@diagram
def rlhf_and_dpo() -> Sheet:
    """RLHF trains a reward model on the pairs. Then, in a loop, the policy writes replies, the
    reward model scores them, and the policy is updated. DPO trains the policy on the pairs."""
    s = Sheet(33)
    s.title(5, 6, "RLHF")
    s.chain(6, [(18, 12, "pairs", GREY), (45, 18, "reward model", ORANGE)], 6)
    s.note(30, 3.5, "1. train")
    s.box(88, 6, 16, 6, "policy", BLUE)
    s.arrow((54, 6), (80, 6))
    s.note(67, 3.5, "3. rewards: update")
    s.arrow((88, 9), (88, 16), (75, 16))
    s.note(89.5, 13, "2. sample", ha="left")
    s.box(67, 16, 16, 6, "new replies", GREEN)
    s.arrow((59, 16), (45, 16), (45, 9))
    s.title(5, 28, "DPO")
    s.chain(28, [(18, 12, "pairs", GREY), (88, 16, "policy", BLUE)], 6)
    s.note(52, 25.5, "train, with one loss")
    return s


@diagram
def dpo_margin() -> Sheet:
    """The chosen and the rejected reply each go through the model twice, with its adapter on and
    off. Each difference, times beta, is a reward. The difference of the rewards is the margin."""
    s = Sheet(35)
    for y, name, fill, on, off, reward in (
        (9, "chosen", GREEN, "−18", "−20", "+0.2"),
        (26, "rejected", PINK, "−18", "−15", "−0.3"),
    ):
        s.box(8, y, 13, 7, f"{name}\nreply", fill)
        for dy, text in (-3.7, f"adapter on:  {on}"), (3.7, f"adapter off:  {off}"):
            s.box(33, y + dy, 22, 5.5, text, BLUE if dy < 0 else GREY)
            s.arrow((14.5, y), (22, y + dy))
            s.arrow((44, y + dy), (52, y + dy / 3))
        s.box(62, y, 20, 8, f"β × (on − off)\n= {reward}", fill)
        s.arrow((72, y), (81, 17.5 + (y - 17.5) / 4))
    s.note(33, 17.5, "log-probabilities")
    s.note(62, 17.5, "rewards")
    s.box(89.5, 17.5, 17, 8, "margin\n= 0.5", ORANGE)
    return s


@diagram
def leaking_probability() -> Sheet:
    """Two bars of probability. After training, the chosen reply has less than before, and the
    rejected one far less. What they lost has gone to all the other replies."""
    s = Sheet(22)
    for y, name, shares in (5, "before", (30, 30, 40)), (16, "after", (10, 1, 89)):
        s.title(5, y, name)
        left = 12.0
        words = "chosen", "rejected", "all other replies"
        for share, word, fill in zip(shares, words, (GREEN, PINK, GREY), strict=True):
            text = f"{word}\n{share}%" if share > 5 else ""
            s.cells(left, y, [text], fill, 0.86 * share, 7, 9)
            left += 0.86 * share
    s.note(22, 10.8, "rejected 1%")
    return s


@diagram
def reward_loop() -> Sheet:
    """The policy samples a group of replies to one prompt. The verifier gives each a reward. The
    rewards become advantages, and the update makes replies with a positive one likelier."""
    s = Sheet(37)
    s.box(10, 7, 18, 8, "Largest of\n47, 85, 12?", "white")
    s.arrow((10, 11), (10, 15))
    s.box(10, 18.5, 14, 7, "policy", BLUE)
    for x, title in (34, "1. sample"), (57, "2. verify"), (82, "3. compare"):
        s.title(x, 2.5, title)
    for x, note in (34, "a group of replies"), (57, "rewards"), (82, "advantages"):
        s.note(x, 5.8, note)
    for n, reply in enumerate(["12", "85", "47", "12"]):
        y = 11 + 5 * n
        is_right = reply == "85"
        fill = GREEN if is_right else PINK
        s.arrow((17, 18.5), (29, y))
        boxes = [(34, 10, reply, "white"), (57, 10, "1" if is_right else "0", fill)]
        s.chain(y, [*boxes, (82, 12, "+1.73" if is_right else "−0.58", fill)], 4)
    s.arrow((82, 28), (82, 32), (10, 32), (10, 22))
    s.text(46, 34.5, "4. update: more of the green, less of the pink")
    return s


@diagram
def shared_prefill() -> Sheet:
    """The prompt's tokens are read once. Its KV cache is copied for each reply of the group, and
    each reply goes on from its own copy."""
    s = Sheet(23)
    s.cells(2, 12.5, [""] * 10, BLUE, 3, 4)
    s.note(17, 17, "the prompt: read once")
    s.note(56, 2, "its cache, G times")
    s.note(82, 2, "G replies")
    for n, reply in enumerate(["85.", "12.", "47."]):
        y = 6.5 + 6 * n
        s.arrow((32, 12.5), (41, y))
        s.cells(41, y, [""] * 10, GREY, 3, 4)
        s.cells(72, y, [*reply, "end"], GREEN, 5, 4)
    return s
