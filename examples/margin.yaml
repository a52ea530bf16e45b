# Does a margin loss order sentences as well as ListMLE, and does either match the pair head?
task: ordering
models: [sentence-transformers/all-MiniLM-L6-v2]
variants:
  ListMLE: {}
  margin: {train: {loss: "my_ideas:margin"}}
  pair head: {network: {head: pairs}}
reference: ListMLE
network: {head: scalar}
datasets:
  stories:
    train: rocstories/valid.tsv
    test: rocstories/test.tsv
    tests: {abstracts: nips/test.lower}
seeds: [0, 1, 2]
limit: {train: 1000, dev: 300, test: 1000}
train: {max_epochs: 1}
augment: {reshuffle: 0}
evaluate: {metrics: ["my_ideas:neighbours"]}
