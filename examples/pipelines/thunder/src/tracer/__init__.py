"""Turns an arithmetic function into a tree, and folds its constants."""

import operator
from typing import NamedTuple

_OPERATIONS = {"+": operator.add, "*": operator.mul}


class Node(NamedTuple):
    name: str
    inputs: tuple = ()

    def __add__(self, other):
        return Node("+", (self, other))

    def __mul__(self, other):
        return Node("*", (self, other))


def trace(function, *names):
    return function(*map(Node, names))


def fold(node, **known):
    if not isinstance(node, Node):
        return node
    if not node.inputs:
        return known.get(node.name, node)
    inputs = tuple(fold(one, **known) for one in node.inputs)
    if any(isinstance(one, Node) for one in inputs):
        return Node(node.name, inputs)
    return _OPERATIONS[node.name](*inputs)


def as_text(node):
    if not isinstance(node, Node):
        return str(node)
    return "(" + f" {node.name} ".join(map(as_text, node.inputs)) + ")" if node.inputs else node.name
