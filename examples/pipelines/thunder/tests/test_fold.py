from tracer import Node, fold, trace


def test_known_inputs_give_a_number():
    assert fold(trace(lambda x, y: x * y + 1, "x", "y"), x=2, y=3) == 7


def test_unknown_inputs_stay():
    assert fold(trace(lambda x, y: x * 2 + y, "x", "y"), x=2) == Node("+", (4, Node("y")))
