fn main() {
    // The recipes are compiled in, and cargo cannot see that a file was added to them.
    println!("cargo::rerun-if-changed=recipes");
    // Unless this function is linked in, std starts each step by fork, whose cost grows with our memory.
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if features.contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    } else if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        // An unoptimised program has 2 MiB of addresses to relocate when it starts. Those pages would
        // count towards the peak memory of each measurement.
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
