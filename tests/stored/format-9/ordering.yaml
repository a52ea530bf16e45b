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
resources:
  cpu: 1
search:
  learning_rate:
  - 1.0e-07
  - 0.003
  points: 2
  prune:
    steps:
    - 20
seeds:
- 0
task: ordering
train:
  max_steps: 30
