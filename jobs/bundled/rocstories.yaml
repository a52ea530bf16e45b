# First: sentlab fetch rocstories
# A small encoder on ROCStories, in one pass. A tenth of the training file serves for validation.
task: ordering
name: rocstories
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  roc: {train: rocstories/valid.tsv, test: rocstories/test.tsv}
seeds: [0, 1, 2]
train: {max_epochs: 1}
augment: {reshuffle: 0}
