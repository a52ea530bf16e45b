# The best settings that the search found. Running this reuses the search's own trials.
# Each report writes this file anew: to add seeds or data sets, use overrides or edit a copy.
task: ordering
name: tiny-final
storage: {LAB}/runs
folder: {LAB}
recipe: fast
models: [{LAB}/encoder]
datasets:
  day:
    pretrain: null
    file: null
    train: [{LAB}/train.jsonl]
    dev: [{LAB}/dev.jsonl]
    test: [{LAB}/test.jsonl]
    read: null
    weights: null
    tests: {}
seeds: [0]
limit: {pretrain: null, train: null, dev: null, test: null}
resources: {cpu: 1.0, gpu: null, device: auto, cuda_graphs: true, price: null, max_cost: null,
  max_hours: null}
keep_models: all
variants: {}
reference: null
metrics: []
method: marker
network: {readout: mean, hidden_size: 32, segment_embedding: true, max_tokens: 512,
  attention_dropout: 0.0, head: scalar, match_tokens: false}
train: {max_epochs: 2, learning_rate: 0.003, batch_size: 4, warmup: 0.1, schedule_power: 1.0,
  patience: 25, min_gain: 0.001, clip: 1.0, weight_decay: 0.0, precision: auto, max_steps: 30,
  head_rate: 1.0, loss: listmle, pretrain_epochs: 1}
augment: {reshuffle: 100.0, remove: 0.0, custom: null}
evaluate: {long_document: 10}
checkpoint_seconds: 0.3
ensemble: false
published: true
