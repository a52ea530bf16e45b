calls = []


def broken(scores, mask):
    calls.append(1)
    if len(calls) > 10:
        raise ValueError("made to fail")
    return (scores.masked_fill(~mask, 0) ** 2).sum(1)
