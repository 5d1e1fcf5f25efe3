defaults:
  - common
  - tracker: paper
  - optional gaze: null
  - _self_

# Change a default with, for example, study.seeds=3, study.frames=100, study.clearance=0,
# gaze_policies.gazes=[hedge,exp3], gaze_policies.parts=[authors], gaze_kernels.length_scales=[4,8].
study:
  _target_: gazesim.experiments.study.Study
  seed: ${seed}
gaze_policies:
  _target_: gazesim.experiments.gaze_policies.run
gaze_kernels:
  _target_: gazesim.experiments.gaze_kernels.run
gaze_surfaces:
  _target_: gazesim.experiments.gaze_surfaces.run
gaze_faces:
  _target_: gazesim.experiments.gaze_faces.run
