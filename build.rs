fn main() {
    // The recipes are compiled in, and cargo cannot see that a file was added to them.
    println!("cargo::rerun-if-changed=recipes");
}
