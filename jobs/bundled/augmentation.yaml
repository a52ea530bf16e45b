# First: sentlab fetch rocstories
# The ordering paper's search over both percentages, made small. Every point gets the same steps: twelve passes over the
# stories, in which a model without augmentation sees each in one shuffle only.
task: ordering
name: augmentation
recipe: paper
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  roc: {train: rocstories/valid.tsv, test: rocstories/test.tsv}
limit: {train: 400, dev: 400, test: 1500}
seeds: [0, 1]
network: {readout: mean}    # with the paper's markers, this encoder stays at chance for longer than these steps
train: {max_steps: 1200, learning_rate: 5e-5}
search: {reshuffle: [0, 50, 100], remove: [0, 25, 50]}
