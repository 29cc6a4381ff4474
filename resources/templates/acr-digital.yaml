format: 1
name: ACR digital phantom scoring
question: Can a network take the clear passes and fails out of the pile of images of the 2016 phantom?
seed: 0

# The scores are model-labelled, unless scores names a CSV file. So wide a phantom is seldom laid far askew.
task: {kind: acr, phantom: acr-digital, kvp: [22, 32], mas: [60, 220], faulty: 0.9, tilt_deg: 2}

# Images in each split. The filter's thresholds are chosen on the second.
cohort:
  train: 90
  validation: 20
  test: 25

system: hologic-2d
physics: {photons: 100000}

# The models learn on the first system only. The second is the external set.
factors:
  system:
    development: hologic-2d
    external:
      preset: hologic-2d
      source_height_mm: 650
      support_height_mm: 17
      tube: {filter: Rh, filter_mm: 0.06}
      detector: {rows: 2400, columns: 1800, pitch_mm: 0.1, mtf50_per_mm: 6.5, noise_electrons: 8000}

models:
  network: {kind: classifier, train_on: system=development, steps: 600}
  exposure-prior: {kind: exposure-prior, train_on: system=development}
---
demo:
  about: "The acr-digital trial at demo scale: a first look, in under five minutes on two cores."
desk:
  about: "The acr-digital trial at desk scale: a result worth reading, in under 45 minutes on two cores."
  set:
    cohort.train: 400
    cohort.validation: 120
    cohort.test: 120
    models.network.steps: 1500
paper:
  about: |
    The acr-digital trial with the sizes and the VGG16 of the study that the template acr follows.
    That study scored only the phantom of 1999, so none of its figures compares with these.
  set:
    cohort.train: 347
    cohort.validation: 87
    cohort.test: 109
    physics.photons: 2200000
    models.network.steps: 2000
    models.vgg16: {kind: classifier, train_on: system=development, network: vgg16, weights: timm/vgg16.tv_in1k, shared: false, steps: 2000, optimiser: adam, learning_rate: 0.0001, dropout: 0.5}
