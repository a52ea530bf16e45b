# First: sentlab fetch parmex
# The PAR-MEX paper with another translator, for where the hub doesn't give the paper's.
task: paraphrase
name: parmex-stand-in
recipe: paper
pretrained: {translator: google/flan-t5-base}
translation: {prefix: "Translate Spanish to English: "}
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
