# What finds and follows faces. Change a setting with, for example, faces.detector.search_size=1920.
faces:
  _target_: gazesim.FaceTracker
