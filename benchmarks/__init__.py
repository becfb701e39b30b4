"""Commands that measure the product. Run each as `python -m benchmarks.NAME`."""
