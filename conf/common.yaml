# What every command shares. gazesim chooses the results folder itself, so Hydra's own outputs are off.
defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

device: auto # cpu, cuda, cuda:N, or auto for CUDA where a GPU works
seed: 0

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: .
  sweep:
    dir: ${oc.env:GAZESIM_SWEEP_FOLDER}
