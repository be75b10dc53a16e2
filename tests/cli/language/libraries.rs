//! Libraries of recipes, and a recipe as one file.

use crate::fleet::local_hosts;
use crate::sandbox::Sandbox;

const CONFIG: &str = "config/pipe/config.toml";

/// Fills the folder `lib` with a recipe `sum` that has an include and a file.
fn write_library(sandbox: &Sandbox) {
    sandbox.write(
        "lib/sum.toml",
        r#"include = ["common/data.toml"]
           params.more = 1
           step.r.run = "echo v=$(( $(cat {{ step.data.dir }}/n) + {{ more }} ))"
           step.t = { from = "r", extract = 'v=(?<v>\d+)' }"#,
    );
    sandbox.write("lib/common/data.toml", "step.data.files = '../data'");
    sandbox.write("lib/data/n", "40");
    sandbox.write("variant.toml", "extends = 'site/sum'\nparams.more = 2");
    sandbox.write("suite.toml", "use.mine = { recipe = 'site/sum', set.more = 3 }");
}

#[track_caller]
fn figure(sandbox: &Sandbox, command: &str) -> String {
    sandbox.pipe(&format!("{command} --format csv")).exits(0).column("v").join(" ")
}

#[test]
fn a_librarys_recipe_is_named_wherever_a_built_in_one_is() {
    let sandbox = Sandbox::new();
    write_library(&sandbox);
    sandbox.write(CONFIG, "library.site = '../../lib'");
    assert_eq!(figure(&sandbox, "run site/sum"), "41");
    assert_eq!(figure(&sandbox, "run variant.toml"), "42");
    assert_eq!(figure(&sandbox, "run suite.toml"), "43");
    assert_eq!(sandbox.pipe("list site --format csv").exits(0).column("recipe"), ["sum"]);
    sandbox.pipe("new copy/mine --from site/sum").exits(0);
    assert_eq!(figure(&sandbox, "run copy/mine.toml"), "41");
    sandbox.pipe("run site/sun").exits(2).says("did you mean `site/sum`");

    sandbox.write(
        "site/sum",
        "step.r.run = 'echo v=9'\nstep.t = { from = 'r', extract = 'v=(?<v>.)' }",
    );
    assert_eq!(figure(&sandbox, "run site/sum"), "9");
}

#[test]
fn records_and_bundles_need_no_library() {
    let sandbox = local_hosts("");
    write_library(&sandbox);
    sandbox.write(CONFIG, "library.site = '../../lib'");
    assert_eq!(figure(&sandbox, "run variant.toml --hosts a,b"), "42 42");
    for name in ["variant", "suite"] {
        sandbox.pipe(&format!("run {name}.toml --out {name}-run")).exits(0);
        sandbox.pipe(&format!("bundle {name}.toml -o {name}.pipe")).exits(0);
    }
    sandbox.sh("rm -rf lib config");
    for (name, expected) in [("variant", "42"), ("suite", "43")] {
        assert_eq!(figure(&sandbox, &format!("run {name}.pipe")), expected);
        sandbox.pipe(&format!("reproduce {name}-run --out {name}-again")).exits(0);
        assert_eq!(figure(&sandbox, &format!("show {name}-again")), expected);
    }
}

#[test]
fn a_library_in_git_is_fetched_at_its_revision_and_only_when_it_is_named() {
    let sandbox = Sandbox::new();
    write_library(&sandbox);
    let first = sandbox.commit("lib");
    sandbox.write("lib/data/n", "50");
    sandbox.commit("lib");
    let url = format!("file://{}/lib", sandbox.root());
    let config = format!(
        "[library]\nsite = {{ clone = '{url}', checkout = 'main' }}
         old = {{ clone = '{url}', checkout = '{first}' }}\ngone = {{ clone = '{url}-gone' }}"
    );
    sandbox.write(CONFIG, config);
    assert_eq!(figure(&sandbox, "run variant.toml"), "52");
    assert_eq!(figure(&sandbox, "run old/sum"), "41");
    sandbox.pipe("check gone/sum").exits(2).says("the library `gone`");
    sandbox.sh("mv lib away");
    assert_eq!(figure(&sandbox, "run site/sum --offline"), "51");
    sandbox.pipe("pin variant.toml --offline").exits(0);
}

#[test]
fn mistakes_in_the_config_are_named() {
    for (line, message) in [
        ("site = 'https://example.org/x'", "{ clone = URL"),
        ("site = { url = 'x' }", "unknown field `url`"),
        ("'a/b' = 'x'", "only letters"),
        ("site = 'nowhere'", "does not exist"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(CONFIG, format!("[library]\n{line}"));
        sandbox.pipe("check site/sum").exits(2).says(message);
    }
}

#[test]
fn a_recipe_as_one_file_has_the_same_plan() {
    let sandbox = Sandbox::new();
    write_library(&sandbox);
    sandbox.write(CONFIG, "library.site = '../../lib'");
    for (name, file, expected) in
        [("variant.toml", "flat.toml", "42"), ("site/sum", "lib/flat.toml", "41")]
    {
        let flat = sandbox.pipe(&format!("plan {name} --format toml")).exits(0);
        sandbox.write(file, flat.never_says("extends").never_says("include").stdout);
        assert_eq!(figure(&sandbox, &format!("run {file}")), expected);
    }

    let unpacked = regex::Regex::new(r"cp -r \S+/").unwrap();
    let mut planned = 0;
    for recipe in sandbox.pipe("list --format csv").exits(0).column("recipe") {
        sandbox.write(
            "flat.toml",
            sandbox.pipe(&format!("plan {recipe} --format toml")).exits(0).stdout,
        );
        for gpu in ["vendor=nvidia --fact gpu.sm=90", "vendor=amd --fact gpu.arch=gfx942"] {
            let facts = format!(
                "--fact gpu.{gpu} --fact gpu.count=8 --fact gpu.name=G --fact gpu.memory_mib=81000"
            );
            let [own, flat] =
                [&*recipe, "flat.toml"].map(|name| sandbox.pipe(&format!("plan {name} {facts}")));
            let [own, flat] = [own, flat]
                .map(|ran| (ran.code, unpacked.replace_all(&ran.stdout, "").into_owned()));
            assert_eq!(own, flat, "{recipe}");
            planned += usize::from(own.0 == 0);
        }
    }
    assert!(planned > 20, "{planned}");
}
