# A large encoder on the cased NIPS abstracts, after two passes over later ones. That is extra data. It needs a GPU.
task: ordering
name: nips-extra
recipe: best
models: [roberta-large]
datasets:
  nips:
    pretrain: neurips/later.jsonl
    train: nips-cased/train.txt
    dev: nips-cased/val.txt
    test: nips-cased/test.txt
seeds: [0, 1, 2]
ensemble: true
train: {pretrain_epochs: 2, max_epochs: 4}
