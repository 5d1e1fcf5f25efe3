# What every command that tracks shares. `gaze` swaps the policy of whichever tracker is chosen.
defaults:
  - tracker: default
  - gaze: null
