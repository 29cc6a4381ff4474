# A cone-beam breast CT scanner like the early ones at UC Davis: prone, uncompressed, 360°.
# The two distances are published. The beam, the views and the detector's format are unverified.
source_height_mm: 878
support_height_mm: 0        # Unused: the breast hangs on the axis
path: {kind: orbit, views: 500, axis_mm: 511}
tube: {anode: W, filter: Cu, filter_mm: 0.2, focal_spot_mm: 0.4}
detector:
  rows: 1024
  columns: 768
  pitch_mm: 0.388
  converter: CsI
  converter_mm: 0.6         # Assumed, as are the next three
  ev_per_electron: 150
  swank: 0.9
  noise_electrons: 2000
  mtf50_per_mm: 1.73        # With fluorescence, half the MTF at 1.47 /mm, as in FDA's table for the Doheny scanner's detector
  gain_error: 0             # Scanners remove the rings that it would leave
paddle: {thickness_mm: 0}
support: {thickness_mm: 0}
aec:
  reference_mgy: 6          # Assumed
  kvp_by_thickness: [[100, 80]]
