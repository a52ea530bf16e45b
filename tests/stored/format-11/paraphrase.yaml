datasets:
  made-up:
    test: new-pairs.jsonl
    train: pairs.jsonl
evaluate:
  curve_step: null
  folds: 3
name: pairs
pretrained:
  source_encoder: models/source
task: paraphrase
variants:
  joined:
    fine_tuning:
      batch_size: 8
      encoder: models/source
      learning_rate: 0.01
      stack_below: 1
  own:
    features:
    - pair_ideas:article
veto: false
