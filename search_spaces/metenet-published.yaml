description: MetENet with its authors' recipe, under both of their protocols
data:
  name: cifar10 # all 60,000 images, so the test set is not the official one
  test: 0.2
model:
  name: metenet # "same" padding is our choice
train:
  epochs: 30
  batch_size: 128
  optimizer: adam
  lr: 1e-3
  schedule: step
  step_epochs: 4
  step_factor: 0.7
  warmup: 0
  patience: 3 # one validation an epoch, judged by accuracy: our choices
  normalise: centre
  label_smoothing: 0
  flip: false
  crop: 0
variants:
  split:
    data: {folds: 1, validation: 0.1}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8655}}
  cv:
    data: {folds: 5}
    published: {source: "Sahli and Laboudi, 5-fold mean", scores: {accuracy: 0.8662}}
