"""What every dataset in the registry has to do."""

import pytest

from fixtures.built_in import BUILT_IN, COPIES, GENERATED, case_of
from fixtures.dataset_contract import DatasetContract
from tonicdp.errors import CorruptFileError

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 21625\n"


class TestOurDatasets(DatasetContract):
    @pytest.fixture(params=COPIES)
    def case(self, request):
        return case_of(request.param)

    def test_it_gives_credit(self, case):
        assert case.kind.citation and case.kind.licence and case.kind.task != "Other"


def test_every_dataset_has_a_fixture():
    assert {key.split()[0] for key in [*COPIES, *GENERATED]} == set(BUILT_IN)


@pytest.mark.parametrize("key", ["ASLDVS", "CIFAR10DVS", "DAVISDATA", "DSEC", "DVSGesture", "Gen4Mini", "SHD"])
def test_an_archive_that_is_a_git_lfs_pointer_is_named(key, tmp_path):
    case = case_of(key)
    case.place(tmp_path, dict.fromkeys(case.copy.files, LFS_POINTER))
    with pytest.raises(CorruptFileError, match=rf"{case.kind.folder}.*\.(zip|gz).*Git LFS pointer.*git lfs pull"):
        case.open(tmp_path)
