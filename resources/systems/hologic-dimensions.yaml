# Hologic Selenia Dimensions, tomosynthesis.
# Geometry, beam and detector: Table 1 of the density study (see docs/physics.md), whose detector does not tilt.
# "Assumed" marks a figure for which no source was found.
source_height_mm: 700
support_height_mm: 25
path: {kind: arc, views: 15, sweep_deg: 15, pivot_mm: 0}
tube:
  anode: W
  anode_angle_deg: 16
  tilt_deg: 6               # Assumed; without a tilt the beam would end 201 mm from the chest wall
  window_mm: 0.63
  filter: Al
  filter_mm: 0.7
  focal_spot_mm: 0.3
  motion_mm: 2.2            # Assumed: the 0.18° a view of FDA's VICTRE model
detector:
  rows: 2048
  columns: 1664
  pitch_mm: 0.14            # As read out: 2 x 2 elements of 0.07 mm
  tilt_deg: 0               # The real one turns 4.2° over the scan
  converter: a-Se
  converter_mm: 0.2         # This and the next three: VICTRE's a-Se model
  ev_per_electron: 50
  swank: 0.99
  noise_electrons: 5200
  mtf50_per_mm: 5.6         # Calibrated to this mode's MTF of 0.39 at the Nyquist frequency (Olgar et al. 2013)
  efficiency: 0.69          # Calibrated to that paper's peak DQE of 0.54
  lag: 0.008                # Mackenzie et al. 2017
  gain_error: 0.002         # Assumed
paddle: {material: pmma, thickness_mm: 2.4}
support: {material: carbon-fibre, thickness_mm: 1}   # Assumed
aec:
  reference_mgy: 1.3        # Feng and Sechopoulos 2012, Radiology 263:35
  doubling_mm: 31           # From that paper's least and greatest dose, 0.657 mGy at 20 mm and 3.52 at 80 mm
  kvp_by_thickness: [[20, 26], [30, 28], [40, 29], [50, 31], [60, 33], [70, 35], [80, 38]]   # Assumed
