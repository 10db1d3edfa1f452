description: MetENet and five reference networks from random weights, with equal search budgets
data:
  name: cifar10
  test: 0.2
  folds: 1
  validation: 0.1
# The source gives no recipe or input size for the reference networks, so these are ours.
train:
  epochs: 27
  optimizer: {choices: [adamw, muon], default: muon}
  lr: {low: 1e-4, high: 1e-2, log: true, default: 1e-3}
  muon_lr: {low: 0.003, high: 0.1, log: true, default: 0.02}
  batch_size: {choices: [64, 128, 256], default: 128}
search:
  candidates: 12
variants:
  metenet:
    model: {name: metenet, dropout: 0.2, block_dropout: false}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8655}}
  alexnet:
    model: {name: alexnet, pretrained: false, input_size: 64}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.7679}}
  squeezenet:
    model: {name: squeezenet, pretrained: false, input_size: 64}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.8336}}
  googlenet:
    model: {name: googlenet, pretrained: false, input_size: 64}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.842}}
  mobilenetv2:
    model: {name: mobilenetv2, pretrained: false, input_size: 64}
  resnet18:
    model: {name: resnet18, pretrained: false, input_size: 64}
    published: {source: Sahli and Laboudi, scores: {accuracy: 0.9068}}
