"""Opens a dataset and asks for its class weights."""

import sys

import shardwright

print(shardwright.open_dataset(sys.argv[1]).class_weights())
