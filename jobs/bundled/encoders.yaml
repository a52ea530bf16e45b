# The ordering paper's whole grid: 6 encoders × 5 data sets × 3 seeds, up to 100 epochs each. It needs a GPU cluster.
task: ordering
name: encoders
recipe: paper
models: [roberta, bert, distilbert, xlm-r, mbert, mdistilbert]
datasets:
  nips: {train: nips/train.lower, dev: nips/val.lower, test: nips/test.lower}
  roc: {train: rocstories/train.tsv, dev: rocstories/valid.tsv, test: rocstories/test.tsv}
  sind: {train: sind/train.tsv, dev: sind/dev.tsv, test: sind/test.tsv}
  aan: {train: aan/split/train, dev: aan/split/valid, test: aan/split/test}
  nsf: {train: nsf/split/train, dev: nsf/split/valid, test: nsf/split/test}
seeds: [0, 1, 2]
keep_models: best
published: {aan: aan, nsf: nsf}    # the others are recognised by their content
