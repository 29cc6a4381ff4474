format: 1
name: Risk map
question: Can one projection show where dense tissue and lesions lie, so that the rest of a scan could be aimed there?
seed: 0
task: {kind: risk-map, pixel_mm: 0.5}

# Each list below is dealt evenly within each split, which stratifies them.
cohort:
  train: 110
  validation: 16
  test: 24

# Dense breasts of varied shape, each with two 7 mm lesions in its middle plane.
phantom:
  view: CC
  voxel_mm: 0.4
  skin_mm: {between: [0.2, 2.4]}
  placement: central
  outline:
    kind: compressed
    thickness_mm: {one_of: [30, 40, 50]}
    depth_mm: {between: [50, 110]}
    bluntness: {between: [1.5, 2.2]}
    skew: {between: [-0.1, 0.1]}
  texture:
    density: {one_of: [0.25, 0.3, 0.35, 0.4, 0.45]}
    lacunarity: {one_of: [2, 3]}
    persistence: {one_of: [0.75, 1]}
  masses:
    one_of:
      - {count: 2, shape: ellipsoidal, radius_mm: 3.5, weight: 0.2, placement: middle}
      - {count: 2, shape: spiculated, radius_mm: 3.5, weight: 0.35, placement: middle}

# Only the central view is simulated, with its share of the dose.
system: ngt
physics: {photons: 200000}

# A sweep makes a model of each combination: sweep: {learning_rate: [0.003, 0.01], class_weights: [[1, 1, 2, 2], [1, 1, 1, 8]]}.
models:
  unet:
    kind: segmenter
    steps: 1500
    patch: 96
    class_weights: [1, 1, 2, 2]
    patience: 5
  position-prior: {kind: position-prior}
---
demo:
  about: "The risk-map trial at demo scale: a first look, in about five minutes on two cores."
desk:
  about: "The risk-map trial at desk scale: a result worth reading, in well under 45 minutes on two cores."
  set:
    cohort.train: 300
    cohort.validation: 24
    cohort.test: 40
    models.unet.steps: 3000
paper:
  about: |
    The risk-map trial at the study's sizes: up to 250 epochs of 168 images in batches of 22.
    It departs from the study in these ways:
    - The outlines are our parametric family, and each phantom has its own; the study had 20, fitted to patients.
    - The noise lies over the compartments, and the risk map is of the textured phantom, not of the coarse one.
    - The spiculated masses are a model's, not segmented from MRI.
    - Scatter is simulated, and the network learns on squares of 352 pixels.
  set:
    cohort.train: 168
    cohort.validation: 48
    cohort.test: 24
    task.pixel_mm: 0.34
    phantom.voxel_mm: 0.2
    physics.photons: 2200000
    models.unet.width: 64
    models.unet.fold: 1
    models.unet.steps: 1910
    models.unet.batch: 22
    models.unet.patch: 352
    models.unet.on_lesions: 0
    models.unet.optimiser: adam
    models.unet.learning_rate: 0.00001
    models.unet.schedule: constant
    models.unet.validations: 250
    models.unet.patience: 20
    models.unet.flips: false
