# A small search over the stack's penalty and mined hard negatives, on 300 model-written, model-labelled pairs.
task: paraphrase
name: paraphrase-search
datasets:
  model-written: {train: pares.csv}
seeds: [0, 1]
evaluate: {folds: 5, curve_step: null}
search: {hard_negatives: [0, 50], penalty: [0.1, 1, 10]}
