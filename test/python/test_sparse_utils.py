"""The host's helpers for 2:4 sparse matrices."""

import itertools

import pytest
import torch
from torch.sparse._semi_structured_conversions import sparse_semi_structured_from_dense_cutlass

from tilec.utils.sparse import (
    arange_semi_sparse,
    compress,
    decompress,
    get_e_factor,
    randint_semi_sparse,
    randn_semi_sparse,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_format():
    kept, metadata = compress(torch.tensor([[0, 1, 0, 2, 3, 4, 0, 0]]).half(), torch.uint8)
    assert kept.tolist() == [[1, 2, 3, 4]] and metadata.tolist() == [[0x4D]]
    kept, metadata = compress(torch.tensor([[0.0, 1, 2, 0]]), torch.uint8)
    assert kept.tolist() == [[1, 2]] and metadata.tolist() == [[0x4E]]


def test_every_pattern_has_ascending_positions():
    groups = [group for group in itertools.product([0, 1], repeat=4) if sum(group) <= 2]
    dense = (torch.tensor(groups) * torch.arange(1, 5)).repeat(1, 2).to(torch.int8)
    kept, metadata = compress(dense, "uint8")
    assert torch.equal(decompress(kept, metadata), dense)
    assert (metadata & 3 < metadata >> 2 & 3).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2])
@pytest.mark.parametrize("word", [torch.int8, torch.int16, torch.int32])
def test_round_trip(dtype, word):
    dense = randn_semi_sparse(5, 64, dtype, "cpu", transposed=True).T
    kept, metadata = compress(dense, word)
    assert metadata.dtype == word and metadata.shape == (5, 64 // get_e_factor(dtype, word))
    assert torch.equal(decompress(kept, metadata).float(), dense.float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int8])
def test_ampere_order_is_pytorchs(dtype):
    dense = randint_semi_sparse(64, 128, 1, 100, dtype, "cpu")
    ours, theirs = (
        compress(dense, transposed=False, arch="8.0"),
        sparse_semi_structured_from_dense_cutlass(dense),
    )
    assert all(map(torch.equal, ours, theirs))


def test_arange_keeps_half_of_the_positions():
    dense = arange_semi_sparse(3, 8, torch.int16, "cpu")[1:]
    assert (dense != 0).sum() == 8 and torch.equal(dense, torch.arange(8, 24).view(2, 8) * (dense != 0))


def test_refuses_a_matrix_that_would_lose_elements():
    dense = torch.zeros(2, 16).half()
    dense[1, 4:7] = torch.tensor([1, float("nan"), 1])
    with pytest.raises(ValueError, match="row 1 is not 2:4 sparse: more than 2 of its columns 4 to 7"):
        compress(dense)
    with pytest.raises(ValueError, match="multiple of 16"):
        compress(dense[:, :8])
