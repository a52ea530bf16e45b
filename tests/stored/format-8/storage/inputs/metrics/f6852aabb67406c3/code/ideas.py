from torch import nn


class Linear(nn.Module):
    def __init__(self, width, hidden_size):
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, vectors, mask):
        return self.score(vectors).squeeze(2)


def count(predictions, gold):
    return len(gold)
