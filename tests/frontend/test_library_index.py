"""A library's definitions are found by their first lines, and parsed only when they are needed."""

import pytest

from tdsl.frontend import namespaces
from tdsl.frontend.syntax import span


@pytest.mark.parametrize("library", [namespaces.library, namespaces.numpy_library, namespaces.onnx_library])
def test_the_index_has_just_what_parsing_each_file_finds(library):
    indexed = library().definitions
    parsed = {}
    for source in {each.source for each in indexed.values()}:
        definitions = namespaces.load(source).definitions
        assert parsed.keys().isdisjoint(definitions)
        parsed |= definitions
    assert indexed.keys() == parsed.keys()
    for name, whole in parsed.items():
        assert indexed[name].node == whole.node
        assert span(whole.source, indexed[name].node) == span(whole.source, whole.node)
