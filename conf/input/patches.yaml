# @package _global_
subject:
  _target_: gazesim.training.subjects.Patches
  size: ${size}
size: 5
components: 9 # factored: whitened components
factors: 12 # factored: filters, and hidden units
hidden: 64 # binary: hidden units
