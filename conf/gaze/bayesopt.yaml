# @package tracker.policy
# Each tracker preset has its own GP settings. Change one with, for example, tracker.policy.kernel=matern32.
_target_: gazesim.gaze.BayesOpt.preset
name: ${oc.select:tracker.name,default}
