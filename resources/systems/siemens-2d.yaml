# Siemens Mammomat Inspiration, mammography: one view, through a grid.
# What is not given here is as in siemens-inspiration.
preset: siemens-inspiration
path: {views: 1, sweep_deg: 0}
tube: {motion_mm: 0}
detector: {saturation_mgy: 5}   # Assumed
grid:
  ratio: 5                  # The linear grid of FDA's VICTRE model of this unit
  primary_transmission: 0.72   # Assumed
aec:
  reference_mgy: 1.03       # Calibrated to the air kerma of 85 mAs at 55 mm and 30 kV (NHSBSP report 1306)
  kvp_by_thickness: [[20, 26], [30, 27], [40, 28], [55, 30], [75, 31], [90, 32]]   # Assumed, but for 55 mm
