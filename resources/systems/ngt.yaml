# The University of Pennsylvania's Next Generation Tomosynthesis prototype, on its conventional path.
# Source height, travel, beam and pixels: its published figures. Its support height was not found.
# What is not given here is assumed to be as in hologic-dimensions.
preset: hologic-dimensions
source_height_mm: 722
path: {kind: line, views: 15, travel_mm: 180}
tube: {motion_mm: 0}        # Step and shoot
detector: {rows: 3584, columns: 2816, pitch_mm: 0.085, mtf50_per_mm: 9.3}   # The converter of hologic-2d
