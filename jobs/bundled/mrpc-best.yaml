# First: sentlab fetch mrpc
# Recipe best on MRPC, from an English NLI cross-encoder. One trained on STS-B would have seen MRPC's sentences.
task: paraphrase
name: mrpc-best
recipe: best
pretrained: {source_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
fine_tuning: {encoder: cross-encoder/nli-deberta-v3-xsmall}
evaluate: {curve_step: null}
datasets:
  mrpc: {train: mrpc/msr_paraphrase_train.txt}
