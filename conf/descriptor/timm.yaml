# An example of plugging in any nn.Module. It needs `pip install timm`, which downloads the weights.
# This network was not trained on faces, so it judges them far worse than the default.
_target_: gazesim.faces.descriptors.Descriptor
name: timm
network:
  _target_: timm.create_model
  model_name: resnet18.a1_in1k
  pretrained: true
  num_classes: 0
size: 160
mean: [0.485, 0.456, 0.406] # ImageNet's
std: [0.229, 0.224, 0.225]
unit_length: true
reach: .inf # it cannot sort the faces of a clip into people
threshold: -0.227 # measured for this network only: with another, set null and run `gazesim calibrate`
