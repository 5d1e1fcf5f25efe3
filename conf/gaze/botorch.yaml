# @package tracker.policy
# Choose the acquisition function with, for example, tracker.policy.acquisition=LogExpectedImprovement.
_target_: gazesim.gaze.ExactBayesOpt
