description: MetENet at its published size with sweep's default recipe, on the 70/10/20 split
data:
  name: cifar10
  test: 0.2
  folds: 1
  validation: 0.1
model:
  name: metenet
  dropout: 0.2
  block_dropout: false
train:
  batch_size: 256
  tta: true
published: {source: Sahli and Laboudi, scores: {accuracy: 0.8655}}
variants:
  5-epochs: {train: {epochs: 5}}
  15-epochs: {train: {epochs: 15}}
  fashion-mnist:
    data: {name: fashion-mnist}
    train: {epochs: 10}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.9272}}
