checkpoint_seconds: 0.3
datasets:
  day:
    dev: dev.jsonl
    test: test.jsonl
    train: train.jsonl
models:
- encoder
name: tiny
network:
  hidden_size: 32
  positions: sentence
recipe: best
resources:
  cpu: 1
seeds:
- 0
task: ordering
train:
  frozen_layers: 0.5
  head_rate: 1
  learning_rate: 0.003
  max_epochs: 4
