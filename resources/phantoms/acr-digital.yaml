# The ACR digital mammography phantom of 2016 (CIRS 086, Gammex Mammo FFDM). Lengths are in mm. acr-1999.yaml explains the keys.
# The objects' sizes and the pass marks are the ACR's. The wax's sides, the objects' places, the fibres' slant, the specks'
# pattern and the lengths that score a fibre agree with pylinac 3.49's ACRDigitalMammography.
# The rest is unverified: the body's size and layers, where the wax lies in it, the cavity's size and place, the fibres'
# length, the masses' shape and the rule that scores them, and every material. Nothing evens out the wax's attenuation
# against the acrylic's, as a maker's phantom may.
title: ACR digital mammography phantom
template: acr-digital
size_mm: [190, 310]
body_centre_mm: [-45, 0]
turns_deg: [270]            # The masses lie toward the chest wall. Turned otherwise, the wax would leave the field
layers_mm: [31, 7, 3]
wax_mm: [70, 130]
fibre_length_mm: 10
fibre_pieces: 30
speck_circle_mm: 6.6
mass_sphere_mm: 12.7
cavity: {diameter_mm: 20, thickness_mm: 1, at_mm: [-60, 0]}   # In an image it is searched for, all around the wax
kinds:
  fibre:
    needed: 2
    half_at: 5
    whole_at: 8
    sizes_mm: [0.89, 0.75, 0.61, 0.54, 0.4, 0.3]
    centres_mm: [[-20, -50], [-20, -30], [-20, -10], [-20, 10], [-20, 30], [-20, 50]]
    material: {density_g_cm3: 1.14, atoms: {C: 6, H: 11, N: 1, O: 1}}               # Nylon
  specks:
    needed: 3
    half_at: 2
    whole_at: 4
    sizes_mm: [0.33, 0.28, 0.23, 0.2, 0.17, 0.14]
    centres_mm: [[1, -49], [1, -29], [1, -9], [1, 11], [1, 31], [1, 51]]
    material: {density_g_cm3: 2.5, atoms: {O: 120, Si: 50, Na: 19, Ca: 7, Mg: 4}}   # Soda-lime glass
  mass:
    needed: 2
    half_at: 2
    whole_at: 3
    sizes_mm: [1, 0.75, 0.5, 0.38, 0.25, 0.2]
    centres_mm: [[22, -49], [22, -29], [22, -9], [22, 11], [22, 31], [22, 51]]
    material: {density_g_cm3: 1.3, atoms: {C: 7, H: 6, O: 1}}                       # Phenolic resin
