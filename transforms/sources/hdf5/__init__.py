"""Reads HDF5 files, and what is built on them: netCDF-4, MATLAB 7.3 and pandas' stores."""
