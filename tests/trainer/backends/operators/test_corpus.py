"""A quick sample of scripts/check_corpus.py."""

import tarfile

import pytest

from tests.helpers.frameworks import needs_mxnet, needs_torch

SAMPLE = ("deepinsigh_det1", "JONGGON_Fused_Neural_Net", "WolframRho_AOD_net", "zheshipiny_mnet10", "wayen820_model")


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("symbols")
    with tarfile.open(shared / "corpus/symbols.tar.xz") as archive:
        for member in archive:
            if (name := member.name.rpartition("/")[2]).startswith(("manifest", *SAMPLE)):
                (folder / name).write_bytes(archive.extractfile(member).read())
    return folder


@needs_mxnet
@needs_torch
@pytest.mark.parametrize("name", SAMPLE)
def test_public_symbols_compute_as_on_mxnet(folder, name):
    from scripts import check_corpus

    for check, error in check_corpus.CHECKS.items():
        assert (
            error(folder / f"{name}-symbol.json", check_corpus.read_manifest(folder)[name])
            <= check_corpus.LIMITS[check]
        )
