# First: sentlab fetch rocstories
# The ordering paper's search over both percentages, with its network on a small encoder. Every point gets the same
# steps: ten passes over the stories, in which a model without augmentation sees each in one shuffle only.
task: ordering
name: augmentation
recipe: paper
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  roc: {train: rocstories/valid.tsv, test: rocstories/test.tsv}
limit: {train: 600, dev: 400, test: 2000}
seeds: [0, 1]
train: {max_steps: 1500, learning_rate: 5e-5}
search: {reshuffle: [0, 50, 100], remove: [0, 25, 50]}
