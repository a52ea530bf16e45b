# A small multilingual encoder on 300 model-written, model-labelled Spanish pairs. A demo, not a benchmark.
task: paraphrase
name: quickstart-paraphrase
datasets:
  model-written: {train: pares.csv}
evaluate: {curve_step: 20}
