defaults:
  - common
  - tracking
  - _self_

checkpoint_every: 1000 # frames

motion: # for --init motion
  most_targets: 8
