# The Spanish validation file of PAWS-X (Yang et al. 2019), as three columns: two texts and the label.
task: paraphrase
name: pawsx
models:
  [stack, stack-cascade, cascade, cascade-all, en-concat-mlp, es-concat-mlp, en-cosine, es-cosine, cross-encoder,
   ensemble-logreg, ensemble-forest]
pretrained: {translator: google/flan-t5-base}
datasets:
  pawsx: {train: pawsx/dev-es.tsv}
evaluate: {curve_step: null}
