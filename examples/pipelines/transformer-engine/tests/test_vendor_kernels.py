"""Left out by `ignore`: these need a library that the image does not have."""

import vendor_kernels
from quantize import encode


def test_agrees_with_the_vendors_kernel():
    assert encode([1.0], 0.5) == vendor_kernels.encode([1.0], 0.5)
