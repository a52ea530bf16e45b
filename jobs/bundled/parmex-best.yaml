# First: sentlab fetch parmex
# Recipe best on PAR-MEX. For the shared task's file: sentlab predict parmex-best TEST_FILE --format parmex
task: paraphrase
name: parmex-best
recipe: best
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
