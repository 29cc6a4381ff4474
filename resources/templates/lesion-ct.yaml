format: 1
name: Segmentation and diagnosis in breast CT
question: Does a better segmentation of a mass give a better classification of it?
seed: 0
task: {kind: lesion-ct, folds: 10, repeats: 5}

# Every scan is a test case: the classifier is cross-validated, with a scan's lesions in one fold.
cohort:
  train: 0
  validation: 0
  test: 12

# "Malignant" is a model of shape and margin, not pathology. The two classes overlap.
phantom:
  voxel_mm: 0.5
  placement: central
  outline:
    kind: pendant
    diameter_mm: {between: [105, 140]}
    length_mm: {between: [75, 100]}
    bluntness: {between: [2, 3.2]}
  texture:
    density: {between: [0.15, 0.35]}
    persistence: 0.75
    softness: 0.19
  masses: {count: 4, shape: clinical, radius_mm: 3, largest_radius_mm: 9, density_ratio: 1.01, most_dense: 0.7, margin_mm: 16}

system: {preset: breast-ct, path: {views: 180}, detector: {binning: 2}}
physics: {photons: 600000}

# The planes lie across the axis. Smooth and sharp come from one computation.
reconstruction: {pixel_mm: 0.5, plane_spacing_mm: 0.5, iterations: 3, subsets: 6, total_variation: 0.00006}
factors:
  reconstruction:
    fdk: {method: fbp}
    smooth: {method: iterative, edge_weight: 0}
    sharp: {method: iterative, edge_weight: 3}

# The study's 15 weights, and the classifier on the true outlines.
models:
  cube-10: {kind: rgi, weight: cube, width_mm: 10}
  cube-9: {kind: rgi, weight: cube, width_mm: 9}
  cube-8: {kind: rgi, weight: cube, width_mm: 8}
  cube-7: {kind: rgi, weight: cube, width_mm: 7}
  cube-6: {kind: rgi, weight: cube, width_mm: 6}
  cube-5: {kind: rgi, weight: cube, width_mm: 5}
  cube-4: {kind: rgi, weight: cube, width_mm: 4}
  cone: {kind: rgi, weight: cone}
  gaussian-4: {kind: rgi, width_mm: 4}
  gaussian-5: {kind: rgi, width_mm: 5}
  gaussian-6: {kind: rgi, width_mm: 6}
  gaussian-7: {kind: rgi, width_mm: 7}
  gaussian-8: {kind: rgi, width_mm: 8}
  gaussian-9: {kind: rgi, width_mm: 9}
  gaussian-10: {kind: rgi, width_mm: 10}
  true-mask: {kind: true-mask}
---
demo:
  about: "The lesion-ct trial at demo scale: 48 lesions, in about five minutes on two cores."
desk:
  about: "The lesion-ct trial at desk scale: the study's 88 lesions, three reconstructions and 15 weights."
  set:
    cohort.test: 22
paper:
  about: |
    The lesion-ct trial at the study's size: 88 lesions, with one in each scan, and the scanner's 500 views.
    It departs from the study in these ways:
    - The lesions are simulated, their truth is exact, and their class is a model of shape.
    - The iterative method is our own smooth-plus-edge one, and all three reconstructions share one grid.
    - The study gives no formula for its cube weight, its margin or its grey levels; docs/lesion-ct.md gives ours.
  set:
    cohort.test: 88
    phantom.voxel_mm: 0.25
    phantom.masses.count: 1
    system: breast-ct
    physics.photons: 2200000
    reconstruction.pixel_mm: 0.3
    reconstruction.plane_spacing_mm: 0.3
    reconstruction.iterations: 6
