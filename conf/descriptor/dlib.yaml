_target_: gazesim.faces.descriptors.Descriptor.preset
name: dlib
threshold: null # the descriptor's own
