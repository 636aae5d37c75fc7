//! The command line of the end-to-end tests and benchmarks.

fn main() {}
