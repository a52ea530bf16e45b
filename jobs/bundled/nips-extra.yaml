# First: sentlab fetch neurips
# A large encoder on the NeurIPS abstracts, after two passes over later ones. That is extra data. It needs a GPU.
task: ordering
name: nips-extra
recipe: best
models: [roberta-large]
datasets:
  nips:
    pretrain: neurips/extra.jsonl
    train: neurips/train.jsonl
    dev: neurips/dev.jsonl
    test: neurips/test.jsonl
seeds: [0, 1, 2]
ensemble: true
train: {pretrain_epochs: 2, max_epochs: 4}
