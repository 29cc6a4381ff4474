"""The hot loops. Each has numba and CUDA C versions behind one function that takes plain arrays and a device."""
