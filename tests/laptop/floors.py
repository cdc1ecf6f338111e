"""The least that each lesson has to reach at size laptop, as expressions in its own variables.

Another processor rounds differently, which acts like another seed. So each floor lies below the
spread of docs/results.md, and well above the baseline. Higher is better: a loss is negated.
"""

FLOORS = {
    "01": {"-losses[-1]": -0.02},
    "03": {'gpt2_rate / rates["ours"]': 2.7},
    "04b": {
        '-bits["DistilGPT-2, tuned"]': -7.7,
        'bits["trigram, same text"] - bits["DistilGPT-2, tuned"]': 0.15,
    },
    "04c": {
        'results["poet"]["well formed"]': 90,
        'results["poet"]["rhymes"]': 40,
        '-results["poet"]["copied"]': -1.5,  # under 2% of 200
    },
    "05": {
        'accuracies["BERT"]': 0.425,
        "lead / lead_error": 2.2,
        'curves["pretrained BERT"][0]': 0.65,
        'curves["pretrained BERT"][-1] - curves["bag of characters"][-1]': 0.2,
        'metrics.f1_score(pairs.held_out[:]["label"], answers, average="macro")': 0.6,
    },
    "10a": {
        'scores["your model"].f1': 0.7,
        'scores["your model"].exact_match': 0.55,
        "declined": 0.3,
    },
    "10b": {
        "recall[1]": 0.9,
        'recalls["tuned, gathered"]["English"]': 0.6,
        'results["with the threshold"]["f1"]': 0.6,
        'results["with the threshold"]["declined"]': 0.85,
    },
    "11a": {'-losses["right"]': -3.5},
    "11b": {
        'scores["gives its name"]': 0.75,
        'scores["signs off"]': 0.8,
        'scores["knows the facts"]': 0.75,
        '-scores["its name, unasked"]': -0.05,
    },
    "12": {
        'np.mean(held_out_margins("DPO") > 0)': 0.65,
        'long_words["SFT"] - long_words["DPO"]': 0.04,
        '-counts["DPO + SFT, fast"]["does not end"]': -0.1,
    },
    "13": {'right["GRPO"]': 0.75, 'right["GRPO"] - right["GRPO, form only"]': 0.3},
}


def below_the_floor(scores, floors):
    return [
        f"{x} is {scores[x]:.3f}, not {least}"
        for x, least in floors.items()
        if not scores[x] >= least
    ]
