fn main() -> std::process::ExitCode {
    pipe_bench::main()
}
