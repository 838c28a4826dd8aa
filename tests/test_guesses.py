"""A name from another library gets advice, and the advice is true."""

import re
from operator import attrgetter

import pytest

import ggjit as gg
from ggjit.guesses import ADVICE


def test_a_guessed_name_says_what_to_write():
    with pytest.raises(AttributeError, match=r"no attribute 'cat'; use gg\.concat$"):
        _ = gg.cat
    with pytest.raises(AttributeError, match=r"no attribute 'dog'$"):
        _ = gg.dog


def test_advice_is_for_missing_names_and_leads_to_real_ones():
    assert [name for name in ADVICE if hasattr(gg, name)] == []
    assert all(attrgetter(*re.findall(r"gg\.([\w.]*\w)", " ".join(ADVICE.values())))(gg))
