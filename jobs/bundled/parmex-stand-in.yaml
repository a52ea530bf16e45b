# The PAR-MEX paper with another translator and source encoder, for where the hub doesn't give the paper's.
task: paraphrase
name: parmex-stand-in
recipe: paper
pretrained:
  translator: google/flan-t5-base
  source_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
translation: {prefix: "Translate Spanish to English: "}
datasets:
  parmex: {train: parmex/new_parmex_train.csv, dev: parmex/new_parmex_val.csv}
