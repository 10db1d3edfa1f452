description: A small MetENet on scikit-learn's digits, with no download
data:
  name: digits
  test: 0.2
  folds: 5
model:
  name: metenet
  blocks: 2
  filters: {choices: [8, 16, 24], default: 16}
  dropout: {low: 0.0, high: 0.4, default: 0.2}
  block_dropout: false
  hidden: 256
train:
  epochs: 9
  lr: {low: 5e-4, high: 2e-2, log: true, default: 4e-3}
  batch_size: {choices: [64, 128], default: 64}
search:
  candidates: 12
