"""A Beckn network on loopback, for the demo, the tests and the benchmarks.

Its Discovery service imitates Discovr, the reference implementation, including its faults.
"""
