import os
import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

# mxnet and mxnet-cu112 overwrite each other's files, so an extra cannot choose between them: MXTRAIN_GPU=1 does.
CPU_ENGINE = ["mxnet==1.9.1"]
GPU_ENGINE = [
    "mxnet-cu112==1.9.1",
    *(
        f"nvidia-{library}-cu11"
        for library in ("cuda-runtime", "cublas", "cufft", "curand", "cusolver", "cuda-nvrtc", "nvtx", "nccl")
    ),
    "nvidia-cudnn-cu11<9",
]

setup(
    name="mxtrain",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "trainer/__init__.py").read_text(encoding="utf-8"))[0],
    description="Trains MXNet symbol networks from a YAML file and shows what goes on inside them",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10,<3.13",
    # Users keep folders named tools/ and configs/ of their own, so ours are installed inside `trainer`.
    packages=[
        *find_packages(include=["trainer*", "iterators*", "symbols*", "mxcompat*", "mxbase*"]),
        "trainer.tools",
        "trainer.configs",
        "trainer.configs.samples.fashion_mnist",
    ],
    package_dir={"trainer.tools": "tools", "trainer.configs": "configs"},
    package_data={"trainer.configs": ["*.yaml"], "trainer.configs.samples.fashion_mnist": ["*.npz", "*.txt"]},
    install_requires=[
        *(GPU_ENGINE if os.environ.get("MXTRAIN_GPU", "0") not in ("", "0") else CPU_ENGINE),
        "numpy>=1.23,<2",
        "opencv-python-headless>=4.8,<4.12",
        "setuptools; python_version >= '3.12'",  # MXNet imports distutils
        "PyYAML>=6",
        "pydantic>=2.7,<3",
        "tensorboardX>=2.6",
        "tensorboard>=2.16",
        "protobuf",
        "rich>=13",
        "Pillow>=10",
        "safetensors>=0.4",
        "pooch>=1.8",
        "requests",
        "filelock>=3.12",
        "cramjam>=2.8",
        "google-crc32c>=1.5",
    ],
    extras_require={
        "onnx": ["onnx<1.19", "onnxruntime"],
        "test": ["onnx<1.19", "onnxruntime", "pytest", "pytest-xdist", "hypothesis", "playwright"],
        "lint": ["ruff~=0.17.8", "mypy~=2.5.0", "import-linter", "types-PyYAML", "types-requests"],
    },
    entry_points={"console_scripts": ["mxtrain = trainer.__main__:main"]},
)
