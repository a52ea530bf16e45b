checkpoint_seconds: 0.3
datasets:
  day:
    dev: dev.jsonl
    test: test.jsonl
    train: train.jsonl
models:
- encoder
name: failed
network:
  hidden_size: 32
resources:
  cpu: 1
seeds:
- 0
task: ordering
train:
  loss: ideas:broken
