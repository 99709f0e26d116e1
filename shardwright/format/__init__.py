"""The on-disk format, which the job writes and the reader opens. docs/format.md specifies it.

A *commit* is what one run added, and is stored as a `manifest`. A version of the dataset, or `snapshot`, is
the sum of the commits that its manifest keeps. `folder` says where each file lies, and `index` where each
record does. The other modules hold the arithmetic on what commits record, and the files for other readers.
"""
