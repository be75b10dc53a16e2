use std::path::Path;

/// FNV-1a of the Rust files below `path`, which unlike std's hash is the same with every compiler.
fn hash_source(path: &Path, hash: u64) -> u64 {
    if path.is_dir() {
        let entries = path.read_dir().expect("the source can be listed");
        let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
        paths.sort();
        paths.iter().fold(hash, |hash, path| hash_source(path, hash))
    } else if path.is_file() && path.extension().is_some_and(|ending| ending == "rs") {
        let bytes = std::fs::read(path).expect("the source can be read");
        bytes
            .iter()
            .fold(hash, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
    } else {
        hash
    }
}

fn main() {
    // By this the head of a fleet knows that a node speaks its messages.
    let hash = hash_source(Path::new("src"), 0xcbf2_9ce4_8422_2325);
    println!("cargo::rustc-env=PIPE_SOURCE_HASH={hash:016x}");
    println!("cargo::rerun-if-changed=src");
    // The recipes are compiled in, and cargo cannot see that a file was added to them.
    println!("cargo::rerun-if-changed=recipes");
    // A copy of the program starts for each build. Relocating its 20,000 addresses would take a third of
    // that start, and those pages would count towards the peak memory of each measurement.
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
