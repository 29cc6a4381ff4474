# Hologic Selenia Dimensions, mammography: one view, unbinned, through rhodium and a grid.
# What is not given here is as in hologic-dimensions.
preset: hologic-dimensions
path: {views: 1, sweep_deg: 0}
tube: {filter: Rh, filter_mm: 0.05, motion_mm: 0}
detector:
  rows: 3328
  columns: 2560
  pitch_mm: 0.07
  mtf50_per_mm: 9.3         # Without fluorescence it gives 0.40 at 7.14 /mm (Hoheisel et al. 2004)
  saturation_mgy: 5         # Assumed
grid:
  ratio: 5                  # The linear grid of FDA's VICTRE model; the real one is cellular
  primary_transmission: 0.72   # Assumed
aec:
  reference_mgy: 1.2        # Feng and Sechopoulos 2012, Radiology 263:35
  doubling_mm: null         # It holds the detector's signal
  kvp_by_thickness: [[20, 25], [30, 26], [40, 28], [50, 29], [60, 31], [70, 32]]   # Assumed
