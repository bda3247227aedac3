import numpy as np
import pytest

from nbnn import Input, ShapeError, shapes


@pytest.mark.parametrize("shape", [(28, 28, 1), [28, 28, 1], np.array([28, 28, 1])])
def test_sizes_are_joined_by_commas(shape):
    assert shapes.to_string(shape) == "28,28,1"


@pytest.mark.parametrize("text", ["28,28,1", " 28, 28 ,1\r\n", "28,28,1,", "+28,028,1"])
def test_text_reads_as_a_tuple_and_as_an_input(text):
    assert shapes.from_string(text) == (28, 28, 1)
    assert Input(text).shape == (None, 28, 28, 1)


@pytest.mark.parametrize(
    ("text", "part"), [("", ""), ("28,,1", ""), ("28x28", "28x28"), ("2.5", "2.5"), ("2_8", "2_8")]
)
def test_text_that_is_no_integer_is_named(text, part):
    with pytest.raises(ShapeError, match=f"has '{part}' where an integer belongs"):
        shapes.from_string(text)


@pytest.mark.parametrize(("shape", "length"), [((5,), 5), ("28,28,3", 2352), (np.int32([65536, 65536]), 2**32)])
def test_length_is_the_product_without_overflow(shape, length):
    assert shapes.length(shape) == length


@pytest.mark.parametrize(
    ("shape", "text"),
    [((), "one or more dimensions"), ((3, 0), "positive"), ((-2, -3), "positive"), ((None, 3), "integers")],
)
def test_length_needs_positive_sizes(shape, text):
    with pytest.raises(ShapeError, match=text):
        shapes.length(shape)


def test_a_byte_order_mark_changes_nothing():
    assert shapes.from_string("\ufeff28,28,1\r\n") == (28, 28, 1)
