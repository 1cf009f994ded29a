"""A library's definitions are found by their first lines, and parsed only when they are needed."""

import pytest

from tdsl.frontend import namespaces
from tdsl.frontend.syntax import Node


def spelled(node):
    if isinstance(node, Node):
        return node.data, list(map(spelled, node.children))
    return None if node is None else (str(node), node.value, node.line, node.column)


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
        assert spelled(indexed[name].node) == spelled(whole.node)
