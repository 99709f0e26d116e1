from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="shardwright",
    version="0.1.0",
    description="HDF5, NPZ, pickle and CSV to weighted, sharded TFRecords, as one Apache Beam job",
    long_description=(Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["beam_jobs*", "transforms*", "shardwright*"]),
    package_data={"": ["py.typed", "*.json", "*.css", "*.html"]},
    install_requires=[
        # One minor version: Flink and Spark need a job server of exactly the SDK's version.
        "apache-beam~=2.77.0",
        "tensorflow>=2.22,<2.23",
        "numpy>=2.4,<3",
        "h5py>=3.14,<4",
        "pandas>=3.1,<4",
        "chardet>=7.8,<8",
        "cloudpickle>=3.1,<4",
        "fsspec>=2026.9",
        # Our CRC32C, and the one that Beam's stock WriteToTFRecord needs.
        "google-crc32c>=1.9,<2",
        "hdf5plugin>=7.1,<8",
        "isal>=1.9,<2",
        "pillow>=10",
        "protobuf>=6.33,<8",
        "pyarrow>=25,<26",
        "pydantic>=2.14,<3",
        "pyyaml>=6,<7",
        "rich>=15,<16",
        "xxhash>=4.1,<5",
        "zlib-ng>=1.1,<2",
    ],
    extras_require={
        "s3": ["s3fs>=2026.9"],
        "gcs": ["gcsfs>=2026.12"],
        "hdfs": ["hdfs-native>=0.14.7,<0.15"],
        "tiff": ["tifffile"],
        "nifti": ["nibabel"],
        "mat": ["scipy"],
        "test": [
            "anndata",
            "gcp-storage-emulator",
            "gcsfs>=2026.12",
            "hdfs-native>=0.14.7,<0.15",
            "hypothesis",
            "importlib_resources",  # TFDS needs it, and does not say so.
            "jsonschema",
            "flask",  # With flask-cors, for moto's S3 server.
            "flask-cors",
            "moto[s3]",
            "netCDF4",
            "nibabel",
            "psutil",
            "pytest",
            "pytest-xdist",
            "s3fs>=2026.9",
            "scikit-learn",
            "scipy",
            "tables",
            "tensorflow-datasets",
            "tfrecord",
            "tifffile",
            "xarray",
        ],
        "fuzz": ["atheris"],
        "lint": ["import-linter", "mypy", "ruff", "types-PyYAML", "types-protobuf"],
    },
    entry_points={
        "console_scripts": [
            "shardwright = beam_jobs.cli.main:run",
            "shardwright-worker = beam_jobs.runners.cluster.boot:main",
        ]
    },
)
