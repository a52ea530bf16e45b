# First: sentlab fetch nips
# A small encoder on the NIPS abstracts, in two passes: one epoch of the default shuffles and as many fresh ones.
task: ordering
name: nips
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  nips: {train: nips/train.lower, dev: nips/val.lower, test: nips/test.lower}
seeds: [0, 1]
train: {max_epochs: 1}
