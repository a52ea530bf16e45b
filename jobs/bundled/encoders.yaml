# First: sentlab fetch neurips; sentlab fetch rocstories; sentlab fetch sind; sentlab fetch acl; sentlab fetch nsf-dms
# The ordering paper's whole grid: 6 encoders × 5 data sets × 3 seeds, up to 100 epochs each. It needs a GPU cluster.
task: ordering
name: encoders
recipe: paper
models: [roberta, bert, distilbert, xlm-r, mbert, mdistilbert]
datasets:
  nips: {train: neurips/train.jsonl, dev: neurips/dev.jsonl, test: neurips/test.jsonl}
  roc: {train: rocstories/train.tsv, dev: rocstories/valid.tsv, test: rocstories/test.tsv}
  sind: {train: sind/train.tsv, dev: sind/dev.tsv, test: sind/test.tsv}
  # These two are open stand-ins for AAN and NSF, which are given out only on request.
  acl: {train: acl/train.jsonl, dev: acl/dev.jsonl, test: acl/test.jsonl}
  nsf-dms: {train: nsf-dms/train.jsonl, dev: nsf-dms/dev.jsonl, test: nsf-dms/test.jsonl}
seeds: [0, 1, 2]
keep_models: best
