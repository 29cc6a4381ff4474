format: 1
name: Lesion detection
question: Does tomosynthesis show masses and calcifications better than mammography does, in the same breasts?
seed: 0
task: {kind: detection}

# The readers share out the training phantoms, so each needs several.
cohort:
  train: 12
  validation: 1
  test: 8

# Each lesion gives one pair of regions. The sizes are those of FDA's VICTRE trial.
phantom:
  view: CC
  voxel_mm: 0.35
  placement: central
  outline:
    kind: compressed
    thickness_mm: {between: [40, 55]}
    depth_mm: 80
  texture:
    # Four classes from fatty to nearly all gland, which are far denser than patients' grades.
    density:
      one_of: [{between: [0.05, 0.25]}, {between: [0.3, 0.45]}, {between: [0.5, 0.7]}, {between: [0.75, 0.95]}]
  masses: {count: 12, shape: spiculated, radius_mm: 2.5, density_ratio: 1.02, apart_mm: 11, margin_mm: 10}
  calcifications: {count: 10, specks: 5, speck_mm: 0.195, same_shape: true, apart_mm: 8, margin_mm: 8}

system: hologic-dimensions
physics: {photons: 400000}
reconstruction: {method: fbp, plane_spacing_mm: 1}
factors:
  system:
    mammography: hologic-2d
    tomosynthesis: hologic-dimensions

# Each seed is a reader. The methods are hotelling, with laguerre-gauss or gabor channels; npwe; and network.
models:
  mass-hotelling: {kind: observer, lesion: mass, seeds: 3}
  mass-npwe: {kind: observer, lesion: mass, method: npwe, seeds: 3}
  cluster-hotelling: {kind: observer, lesion: calcifications, seeds: 3}
  cluster-npwe: {kind: observer, lesion: calcifications, method: npwe, seeds: 3}
---
demo:
  about: "The detection trial at demo scale: a first look, in a few minutes on two cores."
desk:
  about: "The detection trial at desk scale: a result worth reading, in under 45 minutes on two cores."
  set:
    cohort.train: 30
    cohort.test: 32
    models:
      mass-hotelling: {kind: observer, lesion: mass}
      mass-hotelling-2d: {kind: observer, lesion: mass, in_3d: false}
      mass-gabor: {kind: observer, lesion: mass, channels: gabor}
      mass-npwe: {kind: observer, lesion: mass, method: npwe}
      mass-network: {kind: observer, lesion: mass, method: network}
      cluster-hotelling: {kind: observer, lesion: calcifications}
      cluster-npwe: {kind: observer, lesion: calcifications, method: npwe}
paper:
  about: |
    The detection trial nearer to VICTRE (Badano et al. 2018): its scanner, 30 readers and about 3,000 breasts.
    It departs from that study in these ways:
    - The phantoms are ours, on 0.1 mm voxels, with four ranges of density in equal numbers.
    - Each breast is imaged with and without its lesions, and both arms have one breast-to-detector geometry.
    - Tomosynthesis has 1.5 times the dose of mammography only in the reference breast.
    - The observers' channels are our own choice.
  set:
    cohort.train: 2400
    cohort.test: 600
    phantom.voxel_mm: 0.1
    phantom.masses.count: 4
    phantom.calcifications.count: 4
    physics.photons: 2200000
    factors.system:
      mammography: {preset: siemens-inspiration, path: {views: 1, sweep_deg: 0}, tube: {motion_mm: 0}, grid: {ratio: 5}, aec: {reference_mgy: 1.33}}
      tomosynthesis: siemens-inspiration
    models:
      mass-hotelling: {kind: observer, lesion: mass, seeds: 30}
      cluster-hotelling: {kind: observer, lesion: calcifications, seeds: 30}
