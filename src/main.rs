mod allocator;

#[global_allocator]
static ALLOCATOR: allocator::Tiered = allocator::Tiered;

fn main() -> std::process::ExitCode {
    pipe_bench::main()
}
