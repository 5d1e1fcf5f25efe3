defaults: [common, faces, _self_]
