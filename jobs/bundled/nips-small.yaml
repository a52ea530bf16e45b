# What two CPU cores can do: a small encoder, one pass over later abstracts (extra data), and one over the cased NIPS.
task: ordering
name: nips-small
recipe: best
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  nips:
    pretrain: neurips/later.jsonl
    train: nips-cased/train.txt
    dev: nips-cased/val.txt
    test: nips-cased/test.txt
limit: {pretrain: 8000}
seeds: [0, 1]
ensemble: true
train: {max_epochs: 1}
augment: {reshuffle: 0}
