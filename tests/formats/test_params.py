import json
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nbnn.errors import FormatError
from nbnn.formats.params import ArrayInfo, list_params, read_params, write_params
from nbnn.formats.sparse import RowSparseArray
from tests.support import CORPUS, ROOT, real

PARAMS = CORPUS / "params"
INDEX = json.loads((PARAMS / "index.json").read_bytes())
V2, V3 = 0xF993FAC9, 0xF993FACA


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.params"


def list_file(*records):
    return struct.pack("<QQQ", 0x112, 0, len(records)) + b"".join(records) + bytes(8)


def vector_record(type_flag, length, values):
    return struct.pack("<Iiiqiii", V2, 0, 1, length, 1, 0, type_flag) + values


def assert_same_bits(got, want):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", INDEX)
def test_reads_what_mxnet_reads(case):
    arrays = read_params(PARAMS / f"{case}.params")

    if INDEX[case]["names"]:
        assert list(arrays) == INDEX[case]["names"]
        arrays = list(arrays.values())
    assert isinstance(arrays, list)
    assert len(arrays) == len(INDEX[case]["arrays"])
    with np.load(PARAMS / f"{case}.expected.npz") as expected:
        for key, want in expected.items():
            position, _, part = key.partition(":")
            array = arrays[int(position)]
            sparse = INDEX[case]["arrays"][int(position)]["stype"] != "default"
            assert_same_bits(getattr(array, part) if part else array.toarray() if sparse else array, want)


@pytest.mark.parametrize("case", INDEX)
def test_lists_names_shapes_dtypes_and_storage(case):
    names = INDEX[case]["names"] or [None] * len(INDEX[case]["arrays"])

    assert list_params(PARAMS / f"{case}.params") == [
        ArrayInfo(name, tuple(array["shape"]), array["dtype"], array["stype"].replace("default", "dense"))
        for name, array in zip(names, INDEX[case]["arrays"], strict=True)
    ]


@pytest.mark.parametrize(
    "case",
    [
        "v3_shapes",
        *(case for case, entry in INDEX.items() if (entry["version"], entry["written_by"]) == ("V2", "mxnet")),
    ],
)
def test_writes_the_bytes_that_mxnet_writes(case, path):
    original = PARAMS / f"{case}.params"

    write_params(path, read_params(original))

    assert path.read_bytes() == original.read_bytes()


def test_reads_a_file_from_mxnets_first_years():
    arrays = read_params(real("formats/legacy_ndarray.v0"))

    assert_same_bits(np.stack(arrays), np.tile(np.arange(128, dtype=np.float32), (6, 1)))


def test_reads_bfloat16_as_float32(path):
    repeats = 30_000
    path.write_bytes(list_file(vector_record(12, 3 * repeats, struct.pack("<3H", 0x3F80, 0xC020, 0x7F80) * repeats)))

    assert_same_bits(read_params(path)[0], np.tile(np.float32([1, -2.5, np.inf]), repeats))
    assert list_params(path)[0].dtype == "bfloat16"


@pytest.mark.parametrize(("flag", "dtype"), [(8, "int16"), (9, "uint16"), (10, "uint32"), (11, "uint64")])
def test_reads_the_reserved_integer_types(flag, dtype, path):
    want = np.array([1, 300], dtype)
    path.write_bytes(list_file(vector_record(flag, 2, want.tobytes())))

    assert_same_bits(read_params(path)[0], want)


def test_any_nonzero_byte_is_true(path):
    path.write_bytes(list_file(vector_record(7, 3, bytes([0, 1, 2]))))

    assert_same_bits(read_params(path)[0], np.array([False, True, True]))


def test_a_record_of_no_array_ends_after_its_shape_in_every_version(path):
    nothing = [bytes(4), struct.pack("<Ii", 0xF993FAC8, 0), struct.pack("<Iii", V2, 0, 0)]
    nothing += [struct.pack("<Iii", V3, 0, -1), struct.pack("<Iiiqq", V3, 0, 2, 3, -1)]
    path.write_bytes(list_file(*nothing, vector_record(3, 1, b"\x07")))

    assert read_params(path) == [None] * 5 + [7]
    assert list_params(path)[0] == ArrayInfo(None)


@pytest.mark.parametrize("neighbour", [np.ones(1), np.float32(1)])
def test_none_survives_a_round_trip(neighbour, path):
    write_params(path, {"nothing": None, "one": neighbour})

    assert read_params(path) == {"nothing": None, "one": 1}


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
    ids=["column-major", "big-endian", "strided", "reversed", "read-only and unaligned"],
)
def test_memory_layout_does_not_reach_the_file(disguise, path):
    plain = np.arange(300 * 301, dtype="<f4").reshape(300, 301)

    write_params(path, [disguise(plain)])

    assert path.read_bytes() == list_file(struct.pack("<Iiiqqiii", V2, 0, 2, 300, 301, 1, 0, 0) + plain.tobytes())


def test_a_lone_array_is_a_list_of_one(path):
    write_params(path, np.eye(3))

    assert_array_equal(read_params(path), [np.eye(3)])


def test_values_are_held_in_memory_once(path):
    array = np.ones((1024, 1024), np.float32)

    assert peak_memory(lambda: write_params(path, [array.T])) < 0.2 * array.nbytes
    assert peak_memory(lambda: list_params(path)) < 0.1 * array.nbytes
    assert peak_memory(lambda: read_params(path)) < 1.1 * array.nbytes


def test_arrays_are_writable_and_aligned():
    arrays = read_params(PARAMS / "dtype_mixed.params").values()

    assert all(array.flags.writeable and array.flags.aligned and array.flags.owndata for array in arrays)


def test_large_arrays_of_odd_sizes_are_aligned_and_do_not_overlap(path):
    arrays = [np.full(70_001, number, dtype) for number, dtype in enumerate(["u1", "f8", "i1", "f4"], start=1)]
    write_params(path, arrays)

    for got, want in zip(read_params(path), arrays, strict=True):
        assert got.flags.writeable and got.flags.aligned
        np.testing.assert_array_equal(got, want, strict=True)


def test_sparse_arrays_are_stored_in_rising_order_and_left_as_they_were(path):
    matrix = scipy.sparse.csr_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    rows = RowSparseArray(np.array([[1.0], [2.0]]), np.array([2, 0]), (3, 1))

    write_params(path, [matrix, rows, scipy.sparse.coo_array(np.eye(2))])

    csr, row_sparse, from_coo = read_params(path)
    assert isinstance(csr, scipy.sparse.csr_array)
    assert (list(csr.indices), list(csr.data)) == ([0, 2], [2, 5])
    assert (list(row_sparse.indices), list(row_sparse.data.flat)) == ([0, 2], [2, 1])
    assert_array_equal(from_coo.toarray(), np.eye(2))
    assert list(matrix.indices) == [2, 0, 2]


def test_scipy_is_not_imported_for_dense_files():
    script = (
        "import sys; from nbnn.formats.params import *; read_params(sys.argv[1]); assert 'scipy' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", script, PARAMS / "checkpoint.params"], check=True, cwd=ROOT)


def test_csr_without_scipy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)

    with pytest.raises(ImportError, match=r"nbnn\[sparse\]"):
        read_params(PARAMS / "sparse_csr.params")


@pytest.mark.parametrize("array", [np.ones(2, np.complex64), np.ones(2, np.uint16), np.array(["a"]), {"nested": 1}])
def test_a_type_that_mxnet_lacks_is_refused_by_name(array, path):
    with pytest.raises(FormatError, match=r"array 'odd' to .*arrays\.params: MXNet has no type"):
        write_params(path, {"fine": np.ones(2), "odd": array})

    assert not path.exists()


def test_names_must_be_strings(path):
    with pytest.raises(TypeError, match="must be strings, not 3"):
        write_params(path, {3: np.ones(2)})


@pytest.mark.parametrize("read", [read_params, list_params])
def test_a_missing_file_is_not_a_format_error(read, path):
    with pytest.raises(FileNotFoundError, match=r"arrays\.params"):
        read(path)


FAULTS = {
    "empty_file": "it is empty",
    "cut_in_header": "the header needs",
    "cut_in_shape": "array 1 of 2 needs",
    "cut_in_data": "bytes for float32 values of shape",
    "cut_before_names": "the list of names needs 8 more bytes",
    "cut_in_last_name": "name 2 of 2 needs",
    "wrong_file_magic": "magic number 0x112",
    "text_file": "magic number 0x112",
    "array_count_too_high": "array 3 of 3",
    "array_count_huge": r"counts \d{10,} arrays",
    "name_count_mismatch": "names for 2 arrays",
    "name_length_huge": r"name \d of 2 needs \d{10,} more bytes",
    "name_not_utf8": "is not UTF-8",
    "unknown_record_magic": "unknown record magic 0xf993facb",
    "unknown_storage_type": "unknown storage type 7",
    "ndim_huge": r"claims \d{8,} axes",
    "ndim_negative": "claims -5 axes",
    "dim_huge": r"needs \d{10,} more bytes for float32",
    "dim_negative": "negative size",
    "unknown_type_flag": "unknown type flag 99",
    "sparse_row_index_out_of_range": r"row \d+ is out of range",
    "trailing_bytes": "trailing bytes",
    "reserved_not_zero": "reserved field",
    "duplicate_names": "duplicate name",
}


# The format has no checksum, so a flipped value leaves a well-formed file.
@pytest.mark.parametrize(
    "case", sorted({path.stem for path in (CORPUS / "params_damaged").glob("*.params")} - {"flipped_data_bit"})
)
def test_a_malformed_file_is_named_with_its_fault_in_little_memory(case):
    def read():
        with pytest.raises(FormatError, match=rf"{case}\.params .*{FAULTS[case]}"):
            read_params(CORPUS / "params_damaged" / f"{case}.params")

    assert peak_memory(read) < 1 << 20


def csr_record(indptr, indices, type_flag=0, values=bytes(8)):
    head = struct.pack("<Iiiqiqqiii", V2, 2, 1, 2, 2, 2, 3, 1, 0, type_flag)
    head += struct.pack("<iiqiiq", 6, 1, len(indptr), 6, 1, len(indices))
    return head + values + np.array(indptr + indices, "<i8").tobytes()


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        (csr_record([0, 1, 2], [0, 3]), "column 3 is out of range"),
        (csr_record([0, 1, 2], [-1, 0]), "column -1 is out of range"),
        (csr_record([0, 3, 2], [0, 1]), "row offsets"),
        (csr_record([0, 1, 1], [0, 1]), "row offsets"),
        (csr_record([0, 2], [0, 1]), "parts must be"),
        (struct.pack("<Iiiqqiii", V3, 0, 2, 0, 1 << 62, 1, 0, 0), "impossible shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts_that_contradict_each_other_are_refused(record, fault, path):
    path.write_bytes(list_file(record))

    with pytest.raises(FormatError, match=fault):
        read_params(path)


def test_half_precision_csr_is_widened_for_scipy(path):
    path.write_bytes(list_file(csr_record([0, 1, 2], [0, 2], 2, np.float16([1.5, -2]).tobytes())))

    assert_same_bits(read_params(path)[0].toarray(), np.float32([[1.5, 0, 0], [0, 0, -2]]))


def test_a_row_cannot_be_stored_twice():
    with pytest.raises(ValueError, match="stored twice"):
        RowSparseArray(np.ones((2, 3)), np.array([1, 1]), (4, 3))


@pytest.mark.parametrize(("storage", "rank"), [("row_sparse", 2), ("csr", 1)])
def test_a_sparse_count_that_mxnet_left_at_zero_is_taken_from_the_indices(storage, rank, path):
    dense = np.float32([[0, 0], [1, 2], [3, 0]])
    sparse = scipy.sparse.csr_array(dense) if storage == "csr" else RowSparseArray(dense[1:], np.array([1, 2]), (3, 2))
    write_params(path, [sparse])
    whole = bytearray(path.read_bytes())
    struct.pack_into("<iq", whole, 32, rank, 0)
    path.write_bytes(whole)

    assert_array_equal(read_params(path)[0].toarray(), dense)
