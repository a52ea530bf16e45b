# The ordering paper's RoBERTa row on the cased NIPS abstracts, with its whole schedule. It needs a GPU.
task: ordering
name: nips-paper
recipe: paper
models: [roberta]
datasets:
  nips: {train: nips-cased/train.txt, dev: nips-cased/val.txt, test: nips-cased/test.txt}
seeds: [0, 1, 2]
