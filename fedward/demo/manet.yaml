# Small and from random weights, so that the demo needs no download.
name: synthetic ROP demo (no real patients)
modality: fundus
classes: [normal, ROP, AP-ROP]
positive: [ROP, AP-ROP]
recipe: manet
model: resnet10t
pretrained: false
image_size: 64
rounds: 10
sensitivity: 0.9
