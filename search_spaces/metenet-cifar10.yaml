description: MetENet on CIFAR-10, searched with 5-fold cross-validation
data:
  name: cifar10
  test: 0.2
  folds: 5
model:
  name: metenet
  blocks: {low: 2, high: 5, default: 4}
  filters: {choices: [16, 32, 48, 64], default: 32}
  dropout: {low: 0.0, high: 0.5, default: 0.2}
  block_dropout: false
train:
  epochs: 15
  lr: {low: 3e-4, high: 1e-2, log: true, default: 2e-3}
  muon_lr: {low: 0.01, high: 0.1, log: true, default: 0.04}
  batch_size: {choices: [64, 128, 256], default: 256}
search:
  candidates: 40
published:
  source: Sahli and Laboudi, 5-fold mean
  scores: {accuracy: 0.8662}
