# First: sentlab fetch parmex
# A cascade on PAR-MEX, with the small encoder of recipe fast and the stand-in translator of parmex-stand-in.
task: paraphrase
name: parmex-cascade
models: [cascade]
pretrained: {translator: google/flan-t5-base}
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
