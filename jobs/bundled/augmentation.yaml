# First: sentlab fetch rocstories
# The ordering paper's search over both percentages, made small. Every point gets the same number of steps.
task: ordering
name: augmentation
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  roc: {train: rocstories/valid.tsv, test: rocstories/test.tsv}
limit: {train: 250, dev: 400, test: 400}
seeds: [0, 1]
network: {positions: document}    # under `sentence`, the model can't see a shuffle
train: {max_steps: 200}
search: {reshuffle: [0, 50, 100], remove: [0, 25, 50]}
