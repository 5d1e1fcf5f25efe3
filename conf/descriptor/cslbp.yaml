_target_: gazesim.faces.descriptors.Descriptor.preset
name: cslbp
threshold: null # the descriptor's own
