description: Six architectures on MNIST, each one change from the last, and the last on CIFAR-10
# The source publishes no widths, recipe or accuracies, so all of those are ours.
data:
  name: mnist
  test: official
  folds: 1
  validation: 0.1
train:
  epochs: 9
  lr: {low: 1e-3, high: 3e-2, log: true, default: 5e-3}
search:
  candidates: 6
variants:
  1-mlp: {model: {name: mlp}}
  2-cnn: {model: {name: cnn}}
  3-variadic: {model: {name: variadic}}
  4-residual: {model: {name: residual}}
  5-separated: {model: {name: separated}}
  6-encoder-decoder: {model: {name: encoder-decoder}}
  7-cifar10:
    data: {name: cifar10}
    model: {name: encoder-decoder, filters: 64}
