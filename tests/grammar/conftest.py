import random

import pytest

from sklearn_sspn.grammar import ClassName, Grammar, Production, Repeated

AWKWARD = "\"'\\\n\r\t#|[]+=,->→ \x00\x1b\x85\u2028\ufeff\ud800\U000e0001é天😀0123.eun"


def draw_terminal(rng, heads):
    return rng.choice(
        [
            rng.randint(-3, 300),
            rng.choice(
                ["sky", "b-2", "a-", "été", "3", "-1", "1e3", "", "boundary", "nested", "most"]
            ),
            "".join(rng.choices(AWKWARD, k=rng.randint(1, 6))),
            ClassName(rng.choice([*heads, "sky"])),
        ]
    )


def draw_grammar(seed):
    """Draw a valid grammar with awkward names, shared heads and some weights unwritten."""
    rng = random.Random(seed)
    heads = [f"H{level}" for level in range(rng.randint(1, 6))]
    bodies = [(head, [draw_terminal(rng, heads)]) for head in heads]
    for level, head in enumerate(heads[1:], start=1):
        for parent in rng.choices(heads[:level], k=rng.randint(1, 3)):
            extra = [draw_terminal(rng, heads), rng.choice(heads[level:])]
            bodies.append((parent, [head, *rng.sample(extra, rng.randint(0, 2))]))
    bodies[1:] = rng.sample(bodies[1:], len(bodies) - 1)

    productions = {}
    for head, body in bodies:
        repeats = rng.random() < 0.3
        if repeats:
            body[0] = Repeated(body[0])
        # Each level's boundaries lie in a band below that of the level above; the bands straddle 1.
        boundary = rng.uniform(0.5, 1) * 2.0 ** (3 - heads.index(head))
        productions[head, str(body).replace("ClassName(name='sky')", "'sky'")] = Production(
            head,
            body,
            boundary=rng.choice([None, boundary]) if repeats or len(body) > 1 else None,
            cost=rng.choice([None, 0, -1e12, 5e-324, rng.gauss(0, 1)]),
            each=rng.choice([None, 10 ** rng.uniform(-20, 12)]) if repeats else None,
            layout=(layout := rng.choice([None, "nested", "stacked"]) if len(body) > 1 else None),
            axis=rng.choice([None, -3, 0, 2]) if layout == "stacked" else None,
            most=rng.choice([None, 1, 10**9]) if repeats else None,
            comment=rng.choice([None, None, "".join(rng.choices(AWKWARD, k=150))]),
        )
    return Grammar(productions.values())


@pytest.fixture(scope="session")
def random_grammars():
    return [draw_grammar(seed) for seed in range(300)]
