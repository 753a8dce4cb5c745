from ddp_demo import batch, fit, new_model


def test_loss_falls_to_nearly_nothing():
    assert fit(new_model(), *batch(), steps=100) < 1e-4
