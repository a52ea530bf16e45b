task: ordering
name: search
recipe: best
models: [encoder]
datasets:
  day: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}
seeds: [0]
limit: {train: 40}
network: {hidden_size: 32}
train: {max_steps: 40, learning_rate: 0.003}
resources: {cpu: 1}
search: {reshuffle: [0, 100], remove: [0, 25], prune: {steps: [25]}}
