"""The threads that run kernels on `cpu`."""


def test_launches_of_different_sizes_keep_the_same_threads(sandbox):
    script = """
        import os

        @hal.kernel
        def count(x, turns):
            for _ in range(turns):
                x[hal.global_id()] += 1

        x = np.zeros(4096, int)
        count(x, 1, ndrange=4096)
        threads = set(os.listdir("/proc/self/task"))
        for items in (2, 4096, 3, 4096):
            count(x, 1, ndrange=items)
        assert set(os.listdir("/proc/self/task")) == threads
        print(x[:4])
    """
    assert sandbox.run(script, HAL_NUM_THREADS=6) == "[5 5 4 3]"
