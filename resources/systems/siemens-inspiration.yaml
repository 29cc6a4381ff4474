# Siemens Mammomat Inspiration, tomosynthesis: the system that FDA's VICTRE trial modelled.
# Geometry and beam: the maker's published figures. Detector, focal spot and motion: VICTRE's model.
# What is not given here is assumed to be as in hologic-dimensions.
preset: hologic-dimensions
source_height_mm: 650
support_height_mm: 17
path: {kind: arc, views: 25, sweep_deg: 50, pivot_mm: 47}
tube:
  filter: Rh
  filter_mm: 0.05
  motion_mm: 1.9            # 0.18° a view
detector: {rows: 3584, columns: 2816, pitch_mm: 0.085, mtf50_per_mm: 9.3}   # The converter of hologic-2d
aec:
  reference_mgy: 2.0        # Assumed; three systems gave 1.4 to 2.7 (Rodriguez-Ruiz et al. 2016)
  doubling_mm: null         # Assumed to hold the detector's signal
  kvp_by_thickness: [[25, 26], [85, 32]]   # Assumed
