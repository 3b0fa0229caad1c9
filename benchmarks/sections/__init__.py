"""The measurements, each a coroutine that takes a `Bench`."""
