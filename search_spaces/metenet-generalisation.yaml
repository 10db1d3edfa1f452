description: The tuned MetENet on CIFAR-10, Fashion-MNIST and SVHN
from: metenet-cifar10
data: # the source states this split for CIFAR-10 only; using it for all three is our choice
  test: 0.2
  folds: 1
  validation: 0.1
variants:
  cifar10:
    data: {name: cifar10}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8655}}
  fashion-mnist:
    data: {name: fashion-mnist}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.9272}}
  svhn:
    data: {name: svhn}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.9539}}
