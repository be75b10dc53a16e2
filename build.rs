fn main() {
    // The recipes are compiled in, and cargo cannot see that a file was added to them.
    println!("cargo::rerun-if-changed=recipes");
    // Unless this function is linked in, std starts each step by fork, whose cost grows with our memory.
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if features.contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    }
}
