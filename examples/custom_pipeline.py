"""A step of your own between Shardwright's PTransforms and Beam's stock WriteToTFRecord.

python examples/custom_pipeline.py OUT [Beam's flags]
"""

import sys
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np

from beam_jobs.convert import launch
from transforms import AssignSplits, EncodeExamples, ExplodeSamples, LoadSamples, ReadSources

RECIPE = Path(__file__).resolve().parent / "quickstart" / "recipe.yaml"


def add_log_momentum(sample: dict[str, Any]) -> dict[str, Any]:
    return {**sample, "log_momentum": np.log1p(sample["momentum"])}


def build(pipeline: beam.Pipeline, output: str) -> None:
    samples = pipeline | ReadSources(RECIPE) | ExplodeSamples(RECIPE) | AssignSplits(RECIPE)
    _ = (
        samples
        | LoadSamples(RECIPE, split="train")
        | beam.Map(add_log_momentum)
        | EncodeExamples(RECIPE)
        | beam.io.WriteToTFRecord(f"{output}/train", file_name_suffix=".tfrecord")
    )


if __name__ == "__main__":
    launch(lambda pipeline: build(pipeline, sys.argv[1]), beam_args=sys.argv[2:])
