"""Speed and search benchmarks. Run each as `python -m benchmarks.<name>`."""
