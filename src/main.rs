/// Reading a large recipe is mostly small allocations, and takes about twice as long with glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pipe_bench::main()
}
