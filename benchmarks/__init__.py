"""Shardwright against the scripts that its users could write instead. Linux only.

    python -m benchmarks [CASE...] [--scale F] [--repeat 3] [--only CONTENDER,...] [--list]

Method
- Inputs are seeded, and kept between runs. Inputs and outputs are in a RAM-backed folder, since the peers do
  not sync. A case on disk puts the outputs there, and counts the time to sync them for every contender.
- Bytecode is compiled first, and the outputs' memory is touched once. The contenders then take turns, each as
  a whole process with every core on offer, and the median of the rounds is shown.
- `best` is the fastest script that we can write for one input. It imports no TensorFlow, builds the records'
  bytes itself and runs a process for each core. `script` is the usual one, with a `tf.train.Example` for each
  record, and a process for each core where the input comes in several files. All are in peers/.
- `tfx-bsl` is installed on first use, in ~/.cache/shardwright. The Beam peers run on the in-process engine.
- Memory is the highest sum of resident memory over the process tree, sampled every 25 ms. Files in tmpfs
  are never counted; pages that processes share, such as libraries, are counted in each.
- Each contender's first output is parsed by TensorFlow. It must hold as many samples as the input, and the
  same samples as every other output of that input, by a digest that ignores their order. If not, or if a
  contender fails, the exit code is 1. A missed target is only reported.
- Every measurement is saved in the folder. Contenders that `--only` leaves out are shown from there, marked
  "stored": good for tuning, but not side by side.
"""
