from tracer import as_text, trace


def test_brackets_follow_the_tree():
    assert as_text(trace(lambda x, y: (x + 1) * y, "x", "y")) == "((x + 1) * y)"
