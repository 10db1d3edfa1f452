description: SceneScope's LeNet-5 and ImprovedNet on MiniPlaces at 32×32
data:
  name: miniplaces
  size: 32
  test: official # the publisher's val images, since its test images have no labels
  folds: 1
  validation: 0.05 # ours, taken from train, so that nothing is chosen on the reported images
train:
  epochs: 50
  optimizer: sgd
  momentum: 0.9
  flip: true
variants:
  lenet5: # its length of training is our choice
    model: {name: lenet5}
    train: {lr: 1e-3, batch_size: 32, schedule: constant, warmup: 0, label_smoothing: 0, crop: 0}
    published: {source: SceneScope, scores: {accuracy: 0.194}}
  improvednet:
    model: {name: improvednet}
    train:
      lr: 0.1
      nesterov: true
      weight_decay: 5e-4
      label_smoothing: 0.1
      batch_size: 128
      schedule: cosine
      warmup: 0.1 # 5 of 50 epochs
      crop: 4
      padding: zeros
    published:
      source: SceneScope
      scores: {accuracy: 0.490, top5: 0.774, precision: 0.493, recall: 0.490, f1: 0.489}
