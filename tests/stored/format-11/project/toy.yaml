datasets:
  day:
    dev: dev.csv
    test: test.csv
    train: train.csv
models:
- guess
resources:
  cpu: 1
task: toy_task:TASK
