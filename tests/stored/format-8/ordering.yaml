checkpoint_seconds: 0.3
datasets:
  day:
    dev: dev.jsonl
    test: test.jsonl
    tests:
      again: dev.jsonl
    train: train.jsonl
evaluate:
  metrics: ideas:count
models:
- encoder
name: tiny
network:
  hidden_size: 32
recipe: best
resources:
  cpu: 1
seeds:
- 0
task: ordering
train:
  learning_rate: 0.003
  max_epochs: 4
variants:
  linear:
    network:
      head: ideas:Linear
