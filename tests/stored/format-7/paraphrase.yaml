cascade:
  mistakes: 1
datasets:
  made-up:
    dev: dev-pairs.jsonl
    test: new-pairs.jsonl
    train: pairs.jsonl
evaluate:
  curve_step: 50
  folds: 2
models:
- stack
name: pairs
pretrained:
  cross_encoder: models/cross
  english_encoder: models/english
  source_encoder: models/source
  translator: models/marian
task: paraphrase
