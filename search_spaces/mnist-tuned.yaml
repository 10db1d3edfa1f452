description: The classic sigmoid CNN on MNIST, with its width, depth and recipe searched
data:
  name: mnist
  test: official
  folds: 1
  validation: 0.07
model:
  name: classic-cnn
  filters: {choices: [6, 12], default: 12}
  depth: {choices: [2, 3], default: 3}
train:
  epochs: 20
  lr: {low: 3e-3, high: 4e-2, log: true, default: 1e-2}
  muon_lr: {low: 0.02, high: 0.2, log: true, default: 0.06}
  weight_decay: 0.005
  crop: {choices: [1, 2], default: 1}
  tta: true
search:
  candidates: 6
published: {source: "ZZUTK, the deeper network after 200 epochs", scores: {accuracy: 0.9928}}
