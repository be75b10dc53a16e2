/// A large recipe is mostly small allocations, which take half as long with this as with glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pipe_bench::main()
}
