# A base-size encoder on the cased NIPS abstracts alone, for 20 passes, as BERSON trains. It needs a GPU.
task: ordering
name: nips-base
recipe: best
models: [roberta]
datasets:
  nips: {train: nips-cased/train.txt, dev: nips-cased/val.txt, test: nips-cased/test.txt}
seeds: [0, 1, 2]
ensemble: true
train: {max_epochs: 10, learning_rate: 3e-5}
