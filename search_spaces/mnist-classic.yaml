description: The classic sigmoid CNN on MNIST with its published recipe, in three sizes
data:
  name: mnist
  test: official
  folds: 1
  validation: 0.02 # ours: the source trains on all 60,000 images
model:
  name: classic-cnn
train:
  epochs: 200
  batch_size: 50
  optimizer: sgd
  lr: 1.0
  momentum: 0
  schedule: constant
  warmup: 0
  loss: squared_error
  label_smoothing: 0
  normalise: none
  crop: 0
variants:
  prototype:
    published: {source: ZZUTK, scores: {accuracy: 0.9902}}
  wider:
    model: {filters: 12}
    published: {source: ZZUTK, scores: {accuracy: 0.9916}}
  deeper:
    model: {depth: 3} # the third kernel's size, 3, is our choice
    published: {source: ZZUTK, scores: {accuracy: 0.9928}}
