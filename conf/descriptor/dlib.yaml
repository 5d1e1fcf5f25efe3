_target_: gazesim.faces.descriptors.Descriptor.preset
name: dlib
threshold: null # none, so that clips are judged against the background
