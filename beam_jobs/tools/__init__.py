"""What inspect, verify, dump and sample do. Nothing here imports TensorFlow or Beam."""
