# Small and from random weights, so that the demo needs no download.
name: synthetic beating hearts (no real patients)
modality: echo
task: regression
target: ef
measure: ejection-fraction
positive: {at_most: 40}
sensitivity: 0.9
model: resnet10t
pretrained: false
image_size: 64
rounds: 10
local_epochs: 2
compare_alone: false
