format: 1
name: Tumours in slices
question: Which network best outlines small spiculated tumours in tomosynthesis slices?
seed: 0
task: {kind: lesion-roi}

# With splits above 1 the phantoms are dealt again that many times, evenly over the densities.
cohort:
  train: 12
  validation: 2
  test: 6
  splits: 1

# Each tumour gives one volume of ten slices.
phantom:
  view: CC
  voxel_mm: 0.3
  placement: central
  outline:
    kind: compressed
    thickness_mm: {between: [40, 65]}
    depth_mm: {between: [65, 80]}
    bluntness: {between: [1.6, 2.2]}
  texture:
    # The study's four classes, as 1 less their fat fractions. They are far denser than patients' grades.
    density:
      one_of: [{between: [0.05, 0.25]}, {between: [0.3, 0.45]}, {between: [0.5, 0.7]}, {between: [0.75, 0.95]}]
  masses:
    count: 12
    shape: spiculated
    radius_mm: 0.5
    largest_radius_mm: 4
    density_ratio: {one_of: [1.1, 1.3, 1.5]}
    apart_mm: 11
    margin_mm: 9

system: siemens-inspiration
physics: {photons: 600000}
reconstruction: {method: fbp, pixel_mm: 0.085, plane_spacing_mm: 1}

# The others are tested against the first. Weights come from the Hugging Face hub, or from a folder such as ./weights.
models:
  unet: {kind: segmenter, steps: 1000, loss: cross-entropy+dice, averaged: 0.15}
---
demo:
  about: "The lesion-roi trial at demo scale: the U-Net alone, in about five minutes on two cores."
desk:
  about: "The lesion-roi trial at desk scale: four models and one split, in under 45 minutes on two cores."
  set:
    cohort.train: 20
    cohort.test: 30
    phantom.masses.count: 8
    models.unet.steps: 1200
    models.unet-bce: {kind: segmenter, steps: 1200, averaged: 0.15}
    models.deeplabv3plus-50: {kind: segmenter, network: deeplabv3+, steps: 150, batch: 4, optimiser: adam, loss: cross-entropy+dice}
    models.deeplabv3plus-50-tuned:
      {kind: segmenter, network: deeplabv3+, weights: facebook/detr-resnet-50, steps: 200, batch: 4, optimiser: adam, loss: cross-entropy+dice}
paper:
  about: |
    The lesion-roi trial with the study's 13 models and five splits: Adam at 0.001, batches of 20 and weight averaging.
    It departs from the study in these ways:
    - The splits are by phantom, and 40 phantoms hold 12 tumours each; the study split the slices of 30 tumours.
    - The phantoms are ours, on 0.1 mm voxels, and the truth is exact; the study's was drawn by hand on FDA's.
    - The study gives no number of epochs. Here each model has 2,000 steps.
    - Only the backbones are pretrained, on COCO, as DETR's. One that cannot be had is reported as not run.
  set:
    cohort.train: 28
    cohort.validation: 4
    cohort.test: 8
    cohort.splits: 5
    phantom.voxel_mm: 0.1
    physics.photons: 2200000
    models:
      unet: {<<: &study {kind: segmenter, steps: 2000, batch: 20, optimiser: adam, learning_rate: 0.001, schedule: constant, averaged: 0.25}, width: 64, fold: 1}
      fcn-50: {<<: *study, network: fcn}
      fcn-101: {<<: *study, network: fcn, backbone: resnet101}
      deeplabv3-50: {<<: *study, network: deeplabv3}
      deeplabv3-101: {<<: *study, network: deeplabv3, backbone: resnet101}
      deeplabv3plus-50: {<<: *study, network: deeplabv3+}
      deeplabv3plus-101: {<<: *study, network: deeplabv3+, backbone: resnet101}
      fcn-50-tuned: {<<: *study, network: fcn, weights: facebook/detr-resnet-50}
      fcn-101-tuned: {<<: *study, network: fcn, backbone: resnet101, weights: facebook/detr-resnet-101}
      deeplabv3-50-tuned: {<<: *study, network: deeplabv3, weights: facebook/detr-resnet-50}
      deeplabv3-101-tuned: {<<: *study, network: deeplabv3, backbone: resnet101, weights: facebook/detr-resnet-101}
      deeplabv3plus-50-tuned: {<<: *study, network: deeplabv3+, weights: facebook/detr-resnet-50}
      deeplabv3plus-101-tuned: {<<: *study, network: deeplabv3+, backbone: resnet101, weights: facebook/detr-resnet-101}
