"""A lifelike breast: one patient, whose anatomy is the same in every view and at every voxel size."""
