defaults:
  - common
  - tracking
  - _self_

batch: 1 # videos tracked at once; with 1, each gets the boxes that `gazesim track` gives it
