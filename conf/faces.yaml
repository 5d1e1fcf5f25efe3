# What every command that reads faces shares.
defaults:
  - tracking
  - face_tracker
  - descriptor: dlib
