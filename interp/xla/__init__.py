"""The real XLA:CPU as a backend. It runs in a child process, `hlotool.jax.runner`, since it may abort."""
