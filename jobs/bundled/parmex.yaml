# First: sentlab fetch parmex
# The PAR-MEX paper: its seven systems on its four pretrained models.
task: paraphrase
name: parmex
recipe: paper
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
