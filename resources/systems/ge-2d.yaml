# GE Senographe Pristina, mammography: one view, through a grid.
# What is not given here is as in ge-pristina. The real unit changes to Mo/Mo for thin breasts, and this does not.
preset: ge-pristina
path: {views: 1, sweep_deg: 0}
detector: {saturation_mgy: 5}   # Assumed
grid:
  ratio: 5                  # Assumed, as is the transmission
  primary_transmission: 0.72
aec:
  reference_mgy: 1.0        # Calibrated to the Essential's 1.23 mGy in patients of 55 mm (UK survey, doi 10.1259/bjr.20150831)
