task: ordering
name: grid
recipe: best
models: [encoder]
datasets:
  day: {pretrain: train.jsonl, train: train.jsonl, dev: dev.jsonl, test: test.jsonl, tests: {again: dev.jsonl}}
limit: {pretrain: 30, train: 40}  # too few to learn it all, so that the figures differ
network: {hidden_size: 32}
train: {max_epochs: 2, learning_rate: 0.003}
evaluate: {metrics: "metrics:starts_right"}
resources: {cpu: 1}
variants:
  ours: {seeds: [0, 1], ensemble: true}
  rival: {seeds: [0], method: berson, train: {max_epochs: 1, pretrain_epochs: 0}}
