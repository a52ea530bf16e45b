# First: sentlab fetch neurips
# The ordering paper's RoBERTa row on the NeurIPS abstracts, with its whole schedule. It needs a GPU.
task: ordering
name: nips-paper
recipe: paper
models: [roberta]
datasets:
  nips: {train: neurips/train.jsonl, dev: neurips/dev.jsonl, test: neurips/test.jsonl}
seeds: [0, 1, 2]
