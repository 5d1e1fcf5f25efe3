_target_: gazesim.faces.descriptors.Descriptor.preset
name: lbp
threshold: null # the descriptor's own
