//! The suite on GPU memory. Without a GPU, every test is reported as ignored.

fn main() -> std::process::ExitCode {
    oxccl_suite::main(oxccl_suite::Memory::Gpu)
}
