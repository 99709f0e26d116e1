"""Finds where the input can be read in several ways. `convert` stops there, and `init` takes note.

A check returns a `Doubt`, with the recipe line for each reading. There is one module for each level:

- `strays` accounts for the files that a pattern does not take, and `paths` reads the names of those it does;
- `arrays` accounts for the arrays of a file, and asks what one sample is;
- `partners` and `loaded_files` compare the files that make one sample;
- `lookups` describes the class names and the like in which all files must agree.

`names` and `file_kinds` hold what all of them know of words and suffixes.
"""
