import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cxrelay.errors import RefusedError
from cxrelay.model.codec import TOTAL, Codec, fit_tables

SHAPE = (5, 4, 3)
# A dead channel, a narrow one and a wide one that is off centre.
SAMPLES = (
    np.random.default_rng(0).normal((0, 0, 30), (0, 0.6, 9), (500, *SHAPE)).round().astype(np.int8)
)
TABLES = fit_tables(SAMPLES)
CODEC = Codec(TABLES, SHAPE)


def test_tables_are_whole_numbers_that_leave_no_symbol_out():
    assert TABLES.dtype == np.uint16
    assert TABLES.min() == 1
    assert set(TABLES.sum(axis=-1).ravel().tolist()) == {TOTAL}


@given(arrays(np.int8, SHAPE))
def test_any_features_come_back_exactly(features):
    assert np.array_equal(CODEC.decode(CODEC.encode(features)), features)


def entropy_in_bytes(samples):
    """Of one sample, for a coder that knew only each channel's frequencies."""
    bits = 0
    for channel in samples.reshape(-1, 3).T:
        shares = np.unique(channel, return_counts=True)[1] / len(channel)
        bits -= 20 * (shares * np.log2(shares)).sum()
    return bits / 8


def test_the_code_is_within_its_state_of_the_entropy():
    mean = np.mean([len(CODEC.encode(sample)) for sample in SAMPLES])
    assert mean < entropy_in_bytes(SAMPLES) + 4.5


def test_features_like_their_neighbours_cost_less():
    smooth = np.random.default_rng(0).integers(-3, 4, (500, 1, 1, 3), np.int8) + 0 * SAMPLES
    codec = Codec(fit_tables(smooth), SHAPE)
    assert np.mean([len(codec.encode(each)) for each in smooth]) < entropy_in_bytes(smooth) / 2


def test_a_code_that_is_too_short_or_too_long_is_refused():
    coded = CODEC.encode(SAMPLES[0])
    for wrong in [coded[:end] for end in range(len(coded))] + [coded + b"\0"]:
        with pytest.raises(RefusedError):
            CODEC.decode(wrong)


@given(st.binary(max_size=200))
def test_bytes_at_random_are_refused(junk):
    with pytest.raises(RefusedError):
        CODEC.decode(junk)
