# The ACR mammography accreditation phantom of 1999 (Gammex 156). Lengths are in mm.
# The outer sizes, each object's size and the pass marks are the makers'. The rest is unverified: the side of the wax,
# the grid, the fibres' length and slant, the specks' pattern, and the masses' shape and material.
size_mm: [108, 102]         # Down and across, as the grid is read
layers_mm: [33, 7, 3]       # Acrylic, wax and acrylic, from below
wax_mm: 80
grid: [4, 4]                # Read by rows
fibre_length_mm: 10
speck_circle_mm: 4          # Five specks at this radius, and one in the middle
mass_sphere_mm: 12.7        # A mass is a cap of a sphere of this radius
disc: {diameter_mm: 10, thickness_mm: 4, at_mm: [-20, -20]}
kinds:
  fibre:
    needed: 4
    sizes_mm: [1.56, 1.12, 0.89, 0.75, 0.54, 0.4]
    material: {density_g_cm3: 1.14, atoms: {C: 6, H: 11, N: 1, O: 1}}   # Nylon
  specks:
    needed: 3
    sizes_mm: [0.54, 0.4, 0.32, 0.24, 0.16]
    material: {density_g_cm3: 3.97, atoms: {Al: 2, O: 3}}
  mass:
    needed: 3
    sizes_mm: [2, 1, 0.75, 0.5, 0.25]
    material: {density_g_cm3: 1.3, atoms: {C: 7, H: 6, O: 1}}           # Phenolic resin
