"""What the demo, the benchmark and the test runner share."""
