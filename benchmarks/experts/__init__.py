"""Benchmarks of live routing and of experts on demand. docs/experts.md holds their figures."""

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
