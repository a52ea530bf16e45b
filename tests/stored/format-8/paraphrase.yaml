cascade:
  mistakes: 1
datasets:
  made-up:
    test: new-pairs.jsonl
    train: pairs.jsonl
evaluate:
  curve_step: 50
  folds: 2
models:
- stack
- entailment
name: pairs
pretrained:
  cross_encoder: models/cross
  english_encoder: models/english
  nli: models/nli
  second_nli: models/nli
  source_encoder: models/source
  translator: models/marian
task: paraphrase
