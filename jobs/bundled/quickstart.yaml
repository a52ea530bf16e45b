# A small encoder learns to order 523 model-written documents. A demo, not a benchmark.
task: ordering
name: quickstart
models: [sentence-transformers/all-MiniLM-L6-v2]
datasets:
  model-written: {file: stories.jsonl}
seeds: [0, 1]
