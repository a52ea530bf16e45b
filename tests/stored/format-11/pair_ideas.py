def article(pairs):
    return [float(pair.text1.startswith("la ")) for pair in pairs]
