defaults:
  - common
  - tracking
  - face_tracker
  - _self_

checkpoint_every: 1000 # frames

motion: # for --init motion
  _target_: gazesim.tracking.MotionFinder
batch: 8 # of several videos, so many are tracked at once
