//! The suite on host memory.

fn main() -> std::process::ExitCode {
    oxccl_suite::main(oxccl_suite::Memory::Host)
}
