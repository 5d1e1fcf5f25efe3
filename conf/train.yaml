defaults:
  - common
  - input: patches
  - _self_

rbm: factored # or binary
samples: 200000 # inputs cut from the data
checkpoint_every: 500 # steps

# With null, each RBM has its own usual value (see gazesim.training.module.Recipe).
steps: null
batch_size: null
rate: null
momentum: null
weight_decay: null
