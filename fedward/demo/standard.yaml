# Small and from random weights, so that the demo needs no download.
name: synthetic demo (no real patients)
modality: breast-ultrasound
classes: [normal, benign, malignant]
positive: malignant
model: resnet10t
pretrained: false
image_size: 64
rounds: 10
learning_rate: 0.001
sensitivity: 0.9
