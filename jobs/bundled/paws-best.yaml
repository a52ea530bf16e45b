# First: sentlab fetch paws; sentlab fetch pawsx
# Recipe best, trained on English PAWS pairs, and tested on the English and the Spanish validation pairs of PAWS-X.
# Both encoders are multilingual. PAWS's own test file serves for training: it shares no sentence with PAWS-X.
task: paraphrase
name: paws-best
recipe: best
pretrained: {source_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
fine_tuning: {learning_rate: 1.0e-4}
threshold: {aim: accuracy}
evaluate: {curve_step: null}
datasets:
  paws: {train: paws/wiki-test.tsv, test: pawsx/dev-en.tsv, tests: {spanish: pawsx/dev-es.tsv}}
