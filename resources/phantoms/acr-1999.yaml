# The ACR mammography accreditation phantom of 1999 (Gammex 156). Lengths are in mm.
# The outer sizes, each object's size and the pass marks are the makers'. The rest is unverified: the side of the wax,
# the grid, the fibres' length and slant, the specks' pattern, and the masses' shape and material.
title: ACR phantom of 1999
template: acr               # The template that trains a model for it
size_mm: [108, 102]         # Every pair is down and across, as the objects are read
body_centre_mm: [0, 0]      # Every place is from the wax's centre
turns_deg: [0, 90, 180, 270]   # The ways in which it is laid on the support
layers_mm: [33, 7, 3]       # Acrylic, wax and acrylic, from below
wax_mm: [80, 80]
fibre_length_mm: 10
fibre_pieces: 3             # The model observer looks at a third of a fibre at once, and moves on by one piece
speck_circle_mm: 4          # Five specks at this radius, and one in the middle
mass_sphere_mm: 12.7        # A mass is a cap of a sphere of this radius
disc: {diameter_mm: 10, thickness_mm: 4, at_mm: [-20, -20]}
# The disc is loose, and may lie at any of these places between the objects.
disc_places_mm: [[-20, -20], [-20, 0], [-20, 20], [0, -20], [0, 0], [0, 20], [20, -20], [20, 0], [20, 20]]
# half_at and whole_at are how much must be seen for a score of 0.5 and of 1: mm of a fibre, specks of a group, or
# quarters of the rim of a mass whose middle is seen.
kinds:
  fibre:
    needed: 4
    half_at: 5
    whole_at: 10
    sizes_mm: [1.56, 1.12, 0.89, 0.75, 0.54, 0.4]
    centres_mm: [[-30, -30], [-30, -10], [-30, 10], [-30, 30], [-10, -30], [-10, -10]]
    material: {density_g_cm3: 1.14, atoms: {C: 6, H: 11, N: 1, O: 1}}   # Nylon
  specks:
    needed: 3
    half_at: 2
    whole_at: 4
    sizes_mm: [0.54, 0.4, 0.32, 0.24, 0.16]
    centres_mm: [[-10, 10], [-10, 30], [10, -30], [10, -10], [10, 10]]
    material: {density_g_cm3: 3.97, atoms: {Al: 2, O: 3}}
  mass:
    needed: 3
    half_at: 0
    whole_at: 4
    sizes_mm: [2, 1, 0.75, 0.5, 0.25]
    centres_mm: [[10, 30], [30, -30], [30, -10], [30, 10], [30, 30]]
    material: {density_g_cm3: 1.3, atoms: {C: 7, H: 6, O: 1}}           # Phenolic resin
