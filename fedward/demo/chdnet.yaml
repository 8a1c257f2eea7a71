# Small and from random weights, so that the demo needs no download.
name: synthetic echo demo (no real patients)
modality: echo
classes: [vsd, asd]
multi_label: true
positive: [vsd, asd]
recipe: chdnet
model: resnet10t
pretrained: false
image_size: 64
clip_frames: 12
rounds: 8
learning_rate: 0.001
batch_size: 8
sensitivity: 0.9
