"""What engines stand on: values, arguments, hosts, worker threads, the system's limits, and the engine protocol."""
