# What every command that reads faces shares.
defaults:
  - tracking
  - face_tracker
  - descriptor: dlib
  - _self_

score: null # the best; or distance, normalised, mbgs, svm_minus or stacked
