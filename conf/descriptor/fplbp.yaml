_target_: gazesim.faces.descriptors.Descriptor.preset
name: fplbp
threshold: null # the descriptor's own
