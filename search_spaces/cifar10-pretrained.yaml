description: Five reference networks fine-tuned from ImageNet weights, beside the tuned MetENet
data:
  name: cifar10
  test: 0.2
  folds: 1
  validation: 0.1
# The source describes ResNet-18's fine-tuning alone: enlarged to 224, the first half frozen, and
# the head at ten times the body's rate. Using that for all five is our choice, as is the rest.
train:
  epochs: 6
  lr: {low: 3e-5, high: 1e-3, log: true, default: 1e-4}
  batch_size: 64
  freeze: 0.5
  head_lr_scale: 10
search:
  candidates: 6
variants:
  alexnet:
    model: {name: alexnet, input_size: 224}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8007}}
  squeezenet:
    model: {name: squeezenet, input_size: 224}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8579}}
  googlenet:
    model: {name: googlenet, input_size: 224}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8779}}
  mobilenetv2:
    model: {name: mobilenetv2, input_size: 224}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.9091}}
  resnet18:
    model: {name: resnet18, input_size: 224}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.918}}
  metenet:
    from: metenet-cifar10
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8655}}
