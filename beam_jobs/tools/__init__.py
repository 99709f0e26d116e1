"""Implements inspect, verify, dump, sample, report and init, without TensorFlow or Beam."""
