checkpoint_seconds: 0.1
datasets:
  made-up:
    train: pairs.jsonl
fine_tuning:
  batch_size: 2
  encoder: models/source
  epochs: 10
  patience: 10
models:
- fine-tuned
name: pairs
task: paraphrase
