"""Benchmarks of the bridge and its peers. `benches/run` starts them."""
