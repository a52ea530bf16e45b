task: classify:TASK
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  messages: {file: messages.csv}  # 80% train, 10% dev and 10% test
seeds: [0, 1, 2]
train: {learning_rate: 1e-4}
variants:
  all: {}
  few: {limit.train: 16}
reference: all
