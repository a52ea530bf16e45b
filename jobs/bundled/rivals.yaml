# First: sentlab fetch rocstories; sentlab fetch nips
# Our `best` beside the paper's five rivals, with a small encoder and one budget for all: two passes over the data.
task: ordering
name: rivals
models: [sentence-transformers/all-MiniLM-L6-v2]
variants:
  best: {recipe: best}
  b-tsort: {method: b-tsort}
  ranktxnet: {method: ranktxnet}
  bert4so: {method: bert4so}
  berson: {method: berson}
  re-bart: {method: re-bart, models: [facebook/bart-base]}
reference: best
datasets:
  roc: {train: rocstories/valid.tsv, test: rocstories/test.tsv}   # a tenth of the training file serves for validation
  nips: {train: nips/train.lower, dev: nips/val.lower, test: nips/test.lower}
train: {max_epochs: 1}
