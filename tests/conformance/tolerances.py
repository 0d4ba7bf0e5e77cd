"""The tolerance of a pair: what the database grants in the test of PyTorch's that fits the suite.

Most grants are for other questions, such as how far an op may be from NumPy or from its own
decomposition. So are those that name no test, which go as far as 0.7 for `logical_not`.
"""

from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride

# Each is a class and a test. Inductor's compares gradients with eager's too.
_AGAINST_EAGER = [("TestCommon", "test_compare_cpu"), ("TestInductorOpInfo", "test_comprehensive")]
_OTHER_LAYOUT = [("TestCommon", "test_noncontiguous_samples"), *_AGAINST_EAGER]

# The test that fits best comes first.
FITTING_TESTS = {
    "forward": _AGAINST_EAGER,
    "gradients": _AGAINST_EAGER,
    "out": [("TestCommon", "test_out"), *_AGAINST_EAGER],
    "inplace": _AGAINST_EAGER,
    "noncontiguous": _OTHER_LAYOUT,
    "channels_last": _OTHER_LAYOUT,
    "modules": [("TestModule", "test_cpu_gpu_parity")],
    "optimizers": [("CompiledOptimizerParityTests", "test_correctness")],
}


def _decorators(info, class_name, test_name, dtype):
    for entry in getattr(info, "decorators", ()):
        if (
            getattr(entry, "cls_name", None) == class_name
            and entry.test_name in (None, test_name)
            and (entry.device_type is None or "cpu" in entry.device_type)
            and (entry.dtypes is None or dtype in entry.dtypes)
            # A function here picks samples by parameters that only PyTorch's test has.
            and not callable(entry.active_if)
            and entry.active_if
        ):
            yield from entry.decorators


def granted(suite, info, dtype):
    """The `(rtol, atol)` for this entry, which count where they exceed `assert_close`'s own."""
    for test in FITTING_TESTS.get(suite, ()):
        for decorator in _decorators(info, *test, dtype):
            if isinstance(decorator, precisionOverride) and dtype in decorator.d:
                return 0.0, decorator.d[dtype]
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                return decorator.d[dtype].rtol, decorator.d[dtype].atol
    return 0.0, 0.0
