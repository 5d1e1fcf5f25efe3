_target_: gazesim.Tracker.preset
name: deep
