# @package _global_
subject:
  _target_: gazesim.training.subjects.Glimpses
components: 64 # factored: whitened components
factors: 128 # factored: filters, and hidden units
hidden: 500 # binary: hidden units
