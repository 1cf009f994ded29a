"""Scans and scatters in exported C, on the caller's threads and within the caller's scratch memory."""

import numpy as np
import pytest
from export_support import Library, export, saved
from sequence_support import FORMS, SOURCE, check


@pytest.mark.parametrize("name", ["mixing", "counts"])
def test_portable_c(name, tmp_path):
    library = Library(export(saved(tmp_path, SOURCE), "c", tmp_path, "-f", name), ["gcc", "-O1"])

    def call(*arrays):
        results = tuple(map(np.empty_like, FORMS[name].meaning(*arrays)))
        assert library.call(name, *arrays, *results, threads=3) == 0
        return results

    check(call, name)
