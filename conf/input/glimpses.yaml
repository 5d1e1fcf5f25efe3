# @package _global_
subject:
  _target_: gazesim.training.subjects.Glimpses
components: 96 # factored: whitened components
factors: 192 # factored: filters, and hidden units
hidden: 500 # binary: hidden units
