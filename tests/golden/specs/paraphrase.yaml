task: paraphrase
name: paraphrase
pretrained:
  translator: models/marian
  source_encoder: models/source
  english_encoder: models/english
  cross_encoder: models/cross
  nli: models/nli
  second_nli: models/nli
datasets:
  made-up: {train: one-word.jsonl, test: new-one-word.jsonl, tests: {other: new-pairs.jsonl}}
evaluate: {folds: 2, curve_step: null}
resources: {cpu: 1}
variants:
  vetoed: {models: [stack], veto: true, evaluate: {curve_step: 50}}
  augmented: {models: [stack], veto: false, augment: {swap: 50, hard_negatives: 25}}
  paper: {models: [ensemble-logreg], recipe: paper}
  network: {models: [fine-tuned], fine_tuning: {encoder: models/source, epochs: 2}}
  joined:  # on pairs that differ by one word, the stack is weak enough to keep the network's score
    models: [stack]
    veto: false
    fine_tuning: {encoder: models/source, batch_size: 8, learning_rate: 0.01, stack_below: 1}
