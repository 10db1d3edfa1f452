description: Frozen ImageNet features with an SVM or nearest neighbours on PASCAL VOC 2006
data:
  name: voc2006
  size: 224
  folds: 1
  validation: official # fitted on train and compared on val, as published
  test: official # scoring the winner on test as well is our addition
model:
  name: features
  layer: {choices: [penultimate, logits]}
  classifier: {choices: [svm, knn]}
  C: 0.01 # ours
  k: 3
search:
  sampler: grid
  metric: auc
variants:
  alexnet:
    model: {backbone: alexnet}
    published: {source: "the study's plots, on val", scores: {auc: 0.928}}
  resnet101:
    model: {backbone: resnet101}
    published: {source: "the study's plots, on val", scores: {auc: 0.956}}
  mobilenetv2:
    model: {backbone: mobilenetv2}
    published: {source: "the study's plots, on val", scores: {auc: 0.953}}
  efficientnet-b0:
    model: {backbone: efficientnet-b0}
    published: {source: "the study's plots, on val", scores: {auc: 0.942}}
