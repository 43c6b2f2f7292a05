# CIFAR-10 in the least time: five wide convolutions and a short schedule.
base: cifar_resnet.yaml
epochs: 13
model: {type: widenet}
data:
  train: {pad: 2}
optimizer: {wd: 1e-3, wd_on: "*weight"}
schedule: {warmup_epochs: 2}
label_smoothing: 0.2
