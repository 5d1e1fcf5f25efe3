defaults:
  - common
  - descriptor: null # the data set's own descriptors if it has any, and otherwise dlib
  - _self_

methods: null # all, or a list such as [mbgs,svm_minus]
compare: auto # more descriptors for Tables 1 and 2, such as [lbp,dlib]; auto completes the LBP family
settings: # of MBGS and SVM-minus; change one with, say, settings.lambda_pos=10
  _target_: gazesim.evaluation.faces.Settings
