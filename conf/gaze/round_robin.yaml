# @package tracker.policy
_target_: gazesim.gaze.RoundRobin
