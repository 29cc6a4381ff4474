format: 1
name: A screening population
question: What do a screening population's four-view mammograms look like? It makes a data set, and puts no model on trial.
seed: 0
task: {kind: data-set}

# Write it with: deepvct generate population --out DIR --count N
cohort:
  train: 0
  validation: 0
  test: 10

# Thickness, size and density are drawn together, as in screening. Any of them can be fixed, drawn or made a factor.
phantom:
  kind: anatomical
  voxel_mm: 0.2
  # Half the patients have a mass and a quarter a cluster, far more than in screening.
  lesions_in: one
  masses:
    count: {one_of: [0, 1]}
    shape: {one_of: [circumscribed, lobulated, ill-defined, spiculated, distortion]}
    radius_mm: 3.5
    largest_radius_mm: 11
    density_ratio: 1.02
  calcifications:
    count: {one_of: [0, 0, 0, 1]}
    specks: {between: [8, 30]}
    speck_mm: {between: [0.22, 0.38]}
    radius_mm: {between: [3, 7]}
    variety: {between: [0.3, 1]}
  benign: {lymph_nodes: 0.3, calcifications: 2}

# The whole detector of 24 x 29 cm, which large breasts need.
system: {preset: hologic-2d, detector: {rows: 4096, columns: 3328}}

# Behind a grid little scatter is left, so fewer photons estimate it well enough.
physics: {photons: 200000}
presentation: {look: hologic}

factors:
  phantom.side: [left, right]
  phantom.view: [CC, MLO]
---
demo:
  about: "A screening population at demo scale: 10 patients, in under five minutes on two cores."
desk:
  about: "A screening population at desk scale: 100 patients, in under 45 minutes on two cores."
  set:
    cohort.test: 100
paper:
  about: "A screening population of 3,000 patients, on voxels of 0.1 mm. It needs a cluster."
  set:
    cohort.test: 3000
    phantom.voxel_mm: 0.1
    physics.photons: 2200000
