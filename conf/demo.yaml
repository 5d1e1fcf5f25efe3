defaults:
  - track
  - _self_

scene:
  _target_: gazesim.data.scenes.balloons
  frames: 240
  width: 960
  height: 540
  targets: 3
  seed: ${seed}
