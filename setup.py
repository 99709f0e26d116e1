from pathlib import Path

from setuptools import Extension, find_packages, setup

KERNEL = Path("shardwright/kernel")

setup(
    name="shardwright",
    version="0.3.0",
    description="Scientific data files to weighted, sharded TFRecords, as one Apache Beam job",
    long_description=(Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["beam_jobs*", "transforms*", "shardwright*"]),
    package_data={"": ["py.typed", "*.json", "*.css", "*.html", "*.h"]},
    ext_modules=[
        Extension(
            "_shardwright_kernel",
            sources=sorted(map(str, KERNEL.glob("*.c"))),
            depends=[str(KERNEL / "kernel.h")],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],  # One build serves Python 3.11 and later.
            extra_compile_args=["-O3", "-fvisibility=hidden"],
            py_limited_api=True,
            optional=True,  # Without a compiler, NumPy code does its work.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
    # .ci/oldest.txt holds each of these at its lower bound, for the tests.
    install_requires=[
        # The local engine uses private names of Beam, and clusters need a job server of the same version.
        "apache-beam~=2.77.0",
        "tensorflow>=2.16.2",
        "numpy>=1.26",
        "h5py>=3.11",
        "pandas>=2.2",
        "cloudpickle>=2.2.1",
        "fsspec>=2024.12",  # The first with conditional writes, on which the locks in a store rest.
        # Our CRC32C, and the one that Beam's stock WriteToTFRecord needs.
        "google-crc32c>=1.6",
        "hdf5plugin>=4.4",
        "isal>=1.6",
        "pillow>=10",
        "protobuf>=4.25.3",
        "pyarrow>=17",
        "pydantic>=2.12,<3",
        "pyyaml>=6",
        "rich>=13",
        "simplejpeg>=1.8",  # libjpeg with its warnings, which Pillow drops.
        "xxhash>=3.4.1",
        "zlib-ng>=1.0",  # Earlier ones compress to other bytes.
    ],
    extras_require={
        "cluster": [],  # Flink and Spark need only Java and Maven.
        "s3": ["s3fs>=2024.12"],
        "gcs": ["gcsfs>=2024.12"],
        "hdfs": ["hdfs-native>=0.14.7,<0.15"],
        "tiff": ["imagecodecs", "tifffile"],
        "nifti": ["nibabel"],
        "mat": ["scipy"],
        "zarr": ["zarr>=3.1"],
        "root": ["awkward<2.16", "uproot>=5.7"],  # awkward 2.16 may lack its compiled part.
        "dicom": ["pydicom>=3", "python-gdcm"],  # GDCM decodes JPEG-LS; pylibjpeg-libjpeg is GPL.
        "fits": ["astropy>=7"],
        "audio": ["soundfile>=0.12"],
        "netcdf": ["scipy"],
        "export": ["array-record"],
        "frameworks": ["grain", "jax", "torch"],
        "test": [
            "anndata",
            "array-record",
            "astropy>=7",
            "awkward<2.16",
            "gcp-storage-emulator",
            "gcsfs>=2024.12",
            "hdfs-native>=0.14.7,<0.15",
            "hypothesis",
            "imagecodecs",
            "importlib_resources",  # TFDS needs it, and does not say so.
            "jsonschema",
            "flask",  # With flask-cors, for moto's S3 server.
            "flask-cors",
            "moto[s3]",
            "netCDF4",
            "nibabel",
            "prometheus-client",
            "psutil",
            "pydicom>=3",
            "pytest",
            "pytest-xdist",
            "python-gdcm",
            "s3fs>=2024.12",
            "scikit-learn",
            "scipy",
            "soundfile>=0.12",
            "setuptools>=70.1",  # It builds the example of a format package, with no network.
            "tables",
            "tensorflow-datasets",
            "tfrecord",
            "tifffile",
            "uproot>=5.7",
            "xarray",
            "zarr>=3.1",
        ],
        "docs": ["mkdocs~=1.6", "mkdocs-material"],
        "fuzz": ["atheris"],
        "lint": ["import-linter~=2.18", "mypy", "ruff", "types-PyYAML", "types-protobuf"],
    },
    entry_points={
        "console_scripts": [
            "shardwright = beam_jobs.cli.main:run",
            "shardwright-worker = beam_jobs.runners.cluster.boot:main",
        ],
        "shardwright.formats": [
            "arrow = transforms.sources.arrow:FORMAT",
            "audio = transforms.sources.audio:FORMAT",
            "cls = transforms.sources.class_file:FORMAT",
            "csv = transforms.sources.csv:FORMAT",
            "dicom = transforms.sources.dicom:FORMAT",
            "fits = transforms.sources.fits:FORMAT",
            "hdf5 = transforms.sources.hdf5:FORMAT",
            "image = transforms.sources.image:FORMAT",
            "json = transforms.sources.json:JSON",
            "jsonl = transforms.sources.json:JSON_LINES",
            "mat = transforms.sources.matlab:FORMAT",
            "netcdf3 = transforms.sources.netcdf3:FORMAT",
            "nifti = transforms.sources.nifti:FORMAT",
            "npy = transforms.sources.numpy:NPY",
            "npz = transforms.sources.numpy:NPZ",
            "parquet = transforms.sources.parquet:FORMAT",
            "pickle = transforms.sources.pickle:FORMAT",
            "root = transforms.sources.root:FORMAT",
            "tfrecord = transforms.sources.tfrecord:FORMAT",
            "tiff = transforms.sources.tiff:FORMAT",
            "zarr = transforms.sources.zarr:FORMAT",
        ],
    },
)
