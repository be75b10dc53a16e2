//! Bundles that are cut off, altered, too new, or made to write outside their folder.

use super::TABLE;
use super::download::{escapes, gzip};
use crate::sandbox::Sandbox;

/// A sandbox with the bundle `b`, whose run would make the file `ran`, and with no store.
fn bundled() -> Sandbox {
    let recipe = "[step.lib]\nclone = 'lib'\n[step.show]\nfrom = 'lib'\nrun = 'touch $SANDBOX/ran; cat number'";
    let sandbox = Sandbox::with_recipe(&(recipe.to_owned() + TABLE));
    sandbox.write("lib/number", "lib=1\n");
    sandbox.commit("lib");
    sandbox.sh("$PIPE bundle r.toml -o b; rm -rf store lib; mkdir parts; tar -C parts -xf b");
    sandbox
}

const PARTS: &str = "recipes.tar.gz source-1.tar.gz";

/// Makes `x` of the files in `parts/`, with hashes that fit them.
fn repack(sandbox: &Sandbox) {
    sandbox.sh(&format!(
        "cd parts; sha256sum pipe-bundle.json {PARTS} > SHA256SUMS
         tar cf ../x pipe-bundle.json SHA256SUMS {PARTS}"
    ));
}

#[test]
fn a_bundle_that_is_cut_off_anywhere_says_so() {
    let sandbox = bundled();
    let whole = std::fs::read(sandbox.path("b")).unwrap();
    let lengths = (512..whole.len()).step_by(512).chain([5, 100, 700, whole.len() - 1]);
    for length in lengths {
        sandbox.write("x.bundle", &whole[..length]);
        sandbox
            .pipe("run x.bundle")
            .exits(2)
            .says("cannot open the bundle x.bundle: it is cut off");
    }
    sandbox.write("x.bundle", "");
    sandbox.pipe("check x.bundle").exits(2).says("it is empty");
    sandbox.write("x.bundle", "<html>Not found</html>");
    sandbox.pipe("plan x.bundle").exits(2).says("not a file that `pipe bundle` made");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn one_changed_bit_in_any_entry_is_noticed_before_anything_runs() {
    let sandbox = bundled();
    let whole = std::fs::read(sandbox.path("b")).unwrap();
    let mut archive = tar::Archive::new(&whole[..]);
    for entry in archive.entries().unwrap().map(Result::unwrap) {
        let start = entry.raw_file_position();
        for place in [entry.raw_header_position() + 130, start + 3, start + entry.size() - 2] {
            let mut altered = whole.clone();
            altered[place as usize] ^= 1;
            sandbox.write("x", altered);
            sandbox.pipe("run x").exits(2).says("it is damaged or was altered");
        }
    }
    assert!(!sandbox.path("ran").exists() && !sandbox.path("results").exists());
}

#[test]
fn an_entry_that_is_added_doubled_or_taken_out_is_noticed() {
    let sandbox = bundled();
    for (change, complaint) in [
        ("tar rf x r.toml", "SHA256SUMS has no hash for `r.toml`"),
        ("tar rf x -C parts recipes.tar.gz", "`recipes.tar.gz` is not one plain file"),
        ("tar --delete -f x source-1.tar.gz", "it has no `source-1.tar.gz`"),
        ("tar --delete -f x SHA256SUMS", "it has no SHA256SUMS"),
    ] {
        repack(&sandbox);
        sandbox.pipe("check x").exits(0);
        sandbox.sh(change);
        sandbox.pipe("check x").exits(2).says(complaint);
    }
}

#[test]
fn a_newer_format_is_named_whatever_else_it_holds() {
    let sandbox = Sandbox::new();
    sandbox.write("pipe-bundle.json", r#"{"format": 2, "pipe": "9.1.0", "recipes": {}}"#);
    sandbox.sh("tar cf x pipe-bundle.json");
    sandbox
        .pipe("run x")
        .exits(2)
        .says("it has format 2, and this pipe reads up to format 1")
        .says("9.1.0");
}

#[test]
fn a_manifest_cannot_name_a_file_outside_the_bundle() {
    let sandbox = bundled();
    let mut manifest = sandbox.json("parts/pipe-bundle.json");
    for path in ["../r.toml".to_owned(), format!("{}/r.toml", sandbox.root())] {
        manifest["recipes"][0]["file"] = path.into();
        sandbox.write("parts/pipe-bundle.json", manifest.to_string());
        repack(&sandbox);
        sandbox.pipe("run x").exits(2).says("leads outside its folder");
    }
}

#[test]
fn no_entry_of_a_part_lands_outside_its_folder() {
    for (part, exit) in [("recipes.tar.gz", 2), ("source-1.tar.gz", 1)] {
        let mut sandbox = bundled();
        sandbox.write("outside/kept", "kept");
        sandbox.write("tmp/.keep", "");
        sandbox.set_env("TMPDIR", &format!("{}/tmp", sandbox.root()));
        for archive in escapes(&sandbox) {
            sandbox.write(&format!("parts/{part}"), gzip(&archive));
            repack(&sandbox);
            sandbox.pipe("run x").exits(exit).says("outside");
            assert_eq!(sandbox.sh("find . -name planted; cat outside/kept"), "kept");
        }
    }
}
