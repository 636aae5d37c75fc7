//! The `farqp` program.

fn main() -> std::process::ExitCode {
    farqp::cli::main()
}
