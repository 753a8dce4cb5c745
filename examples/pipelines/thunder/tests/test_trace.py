from tracer import Node, trace


def test_records_the_operation():
    assert trace(lambda x: x * 2, "x") == Node("*", (Node("x"), 2))
