format: 1
name: ACR phantom scoring
question: Can a network take the clear passes and fails out of the readers' pile of phantom images?
seed: 0

# Each image has its own kVp and mAs, and some have a fault. The scores are model-labelled, unless scores names a CSV file.
task: {kind: acr, kvp: [22, 32], mas: [60, 220], faulty: 0.9}

# Images in each split. The filter's thresholds are chosen on the second.
cohort:
  train: 130
  validation: 30
  test: 40

system: hologic-2d
physics: {photons: 100000}

# The models learn on the first system only. The second is the external set.
factors:
  system:
    development: hologic-2d
    external:
      preset: hologic-2d
      source_height_mm: 660
      support_height_mm: 20
      tube: {filter: Ag, filter_mm: 0.05}
      detector: {rows: 2816, columns: 2016, pitch_mm: 0.085, mtf50_per_mm: 7.5, noise_electrons: 7000}

# The study's network is {kind: classifier, network: vgg16, weights: timm/vgg16.tv_in1k, shared: false, optimiser: adam}.
models:
  network: {kind: classifier, train_on: system=development, steps: 600}
  exposure-prior: {kind: exposure-prior, train_on: system=development}
---
demo:
  about: "The acr trial at demo scale: a first look, in about five minutes on two cores."
desk:
  about: "The acr trial at desk scale: a result worth reading, in well under 45 minutes on two cores."
  set:
    cohort.train: 400
    cohort.validation: 120
    cohort.test: 120
    models.network.steps: 1500
paper:
  about: |
    The acr trial at the study's sizes, with its VGG16 and its comparisons.
    It departs from the study in these ways:
    - The images are simulated, and their scores are model-labelled; the study's were two radiologists'.
    - The splits are by image; the study split the crops of one image between training and test.
    - The external set is as large as the held-out one, and comes from another system.
    - The study gives no step size and no number of epochs. Each network's two answers are trained side by side.
    - The networks end in an average over the crop and one dense layer.
  set:
    cohort.train: 347
    cohort.validation: 87
    cohort.test: 109
    physics.photons: 2200000
    models:
      vgg16: {<<: &study {kind: classifier, train_on: system=development, shared: false, steps: 2000, optimiser: adam, learning_rate: 0.0001, dropout: 0.5}, network: vgg16, weights: timm/vgg16.tv_in1k}
      vgg16-scratch: {<<: *study, network: vgg16}
      resnet50: {<<: *study, network: resnet50, weights: timm/resnet50.tv_in1k}
      mobilenet: {<<: *study, network: mobilenet, weights: timm/mobilenetv2_100.ra_in1k}
      exposure-prior: {kind: exposure-prior, train_on: system=development}
