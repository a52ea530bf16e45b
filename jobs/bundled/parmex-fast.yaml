# First: sentlab fetch parmex
# Recipe fast on PAR-MEX: the stack on a small multilingual encoder.
task: paraphrase
name: parmex-fast
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
