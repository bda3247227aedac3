import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nbnn.errors import FormatError
from nbnn.formats.params import list_params, read_params, write_params
from tests.support import CORPUS

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None)

dtypes = st.sampled_from(["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"])
arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
samples = st.sampled_from(["sparse_and_dense", "sparse_all_zero", "mixed_versions", "v3_shapes", "unicode_names"]).map(
    lambda case: (CORPUS / "params" / f"{case}.params").read_bytes()
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "arrays.params"


def bits(contents):
    entries = contents.items() if isinstance(contents, dict) else enumerate(contents)
    return [(key, array.dtype, array.shape, array.tobytes()) for key, array in entries]


@quick
@given(contents=st.lists(arrays, max_size=3) | st.dictionaries(st.text(), arrays, max_size=3))
def test_a_round_trip_keeps_names_order_and_bits(path, contents):
    write_params(path, contents)

    assert bits(read_params(path)) == bits(contents)


@quick
@given(whole=samples, data=st.data())
def test_a_file_cut_anywhere_is_a_format_error(path, whole, data):
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])

    for read in (read_params, list_params):
        with pytest.raises(FormatError, match=path.name):
            read(path)


@settings(quick, max_examples=400)
@given(whole=samples, data=st.data())
def test_flipped_bytes_give_arrays_or_a_format_error(path, whole, data):
    flipped = bytearray(whole)
    for position in data.draw(st.sets(st.integers(0, len(whole) - 1), min_size=1, max_size=3)):
        flipped[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(flipped)

    try:
        contents = read_params(path)
    except FormatError as error:
        assert path.name in str(error)
    else:
        assert len(contents) == len(list_params(path))
