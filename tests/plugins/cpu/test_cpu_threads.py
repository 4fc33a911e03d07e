"""The threads that run kernels on `cpu`."""

COUNT = """
import os

@hal.kernel
def count(x, turns):
    for _ in range(turns):
        x[hal.global_id()] += 1

x = np.zeros(512, np.float32)
"""


def test_launches_of_different_sizes_keep_the_same_threads(sandbox):
    script = """
count(x, 100_000, ndrange=512)
threads = set(os.listdir("/proc/self/task"))
for items in (2, 512, 3, 512):
    count(x, 100_000, ndrange=items)
assert set(os.listdir("/proc/self/task")) == threads
print(x[:4] // 100_000)
"""
    assert sandbox.run(COUNT + script, HAL_NUM_THREADS=6) == "[5. 5. 4. 3.]"


def test_every_item_runs_once_when_a_long_launch_follows_brief_ones(sandbox):
    script = """
for turns in [1, 1, 1, 1, 1, 5000] * 20:
    count(x, turns, ndrange=512)
print(np.unique(x))
"""
    assert sandbox.run(COUNT + script, HAL_NUM_THREADS=2) == "[100100.]"


def test_native_launches_of_different_sizes_keep_the_same_threads(sandbox):
    script = """
code = "void add(long long first, long long stop, float *y) { for (; first < stop; ++first) y[first] += 1; }"
add, y = hal.native_kernel(code, "add", "float *y"), hal.zeros(8192, np.float32, device="cpu")
add(y, ndrange=8192)
threads = set(os.listdir("/proc/self/task"))
for items in (2048, 8192, 3072, 8192):
    add(y, ndrange=items)
assert set(os.listdir("/proc/self/task")) == threads
print(y.numpy()[::1024])
"""
    assert sandbox.run(COUNT + script, HAL_NUM_THREADS=6) == "[5. 5. 4. 3. 3. 3. 3. 3.]"
