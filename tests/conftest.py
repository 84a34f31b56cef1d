import pytest
from hypothesis import settings

from lerbf import kernels

collect_ignore_glob = ["*_runner.py"]  # scripts that tests start in another process

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=15)
settings.load_profile("seeded")


@pytest.fixture(params=["native", "numpy"])
def kernel(request):
    """Run the test on the C++ kernel and again on its NumPy twin."""
    kernels.use(request.param)
    yield request.param
    kernels.use("native")


@pytest.fixture(params=["native", "avx2", "sse4", "scalar"])
def instruction_set(request):
    """Run the test on the C++ kernel at each vector width."""
    kernels.use(request.param)
    yield request.param
    kernels.use("native")
