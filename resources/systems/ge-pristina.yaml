# GE Senographe Pristina, tomosynthesis: step and shoot, with a CsI detector.
# Geometry and beam: the maker's published figures. What is not given here is assumed to be as in hologic-dimensions.
preset: hologic-dimensions
source_height_mm: 660
support_height_mm: 22
path: {kind: arc, views: 9, sweep_deg: 25, pivot_mm: 40}
tube:
  anode: Rh
  filter: Ag
  filter_mm: 0.03           # Fitted to the HVL in a real unit's header
  motion_mm: 0
detector:
  rows: 3062
  columns: 2394
  pitch_mm: 0.1
  converter: CsI
  converter_mm: 0.1         # Assumed, as are the next three
  ev_per_electron: 150
  noise_electrons: 2000
  swank: 0.95
  mtf50_per_mm: 4.3         # Fitted to 0.73, 0.42 and 0.28 at 2, 4 and 5 /mm (Vedantham et al. 2000)
  efficiency: 1             # Its thin converter already misses as much as a real one
  lag: 0.003                # Mackenzie et al. 2017
grid: null                  # The real unit has one; no figures for it were found
aec:
  reference_mgy: 1.3        # Assumed
  doubling_mm: null         # Assumed to hold the detector's signal
  kvp_by_thickness: [[50, 34]]
