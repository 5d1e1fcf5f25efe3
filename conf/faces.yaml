# What every command that reads faces shares.
defaults:
  - tracking
  - descriptor: dlib
