"""Layer 5 for `engine="vendor"`. The bodies are in hip_double/rocrand_scenarios.py."""

import pytest

from ...hip_double.harness import scenarios, without

scenario = scenarios("rocrand_scenarios.py")


@pytest.mark.parametrize(
    "name",
    [
        "certifies",
        "draws_from_rocrand_into_views",
        "stays_where_it_is",
        "survives_each_failure",
        "is_left_alone_in_a_forked_child",
    ],
)
def test_rocrand(install, name):
    scenario(install(), name)


def test_rocm_works_without_rocrand(install, tmp_path):
    scenario(without(install(), tmp_path, "librocrand*"), "is_missing")
