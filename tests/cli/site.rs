//! The config file: profiles and mirrors.

use crate::sandbox::Sandbox;

const RECIPE: &str = r"
params = { a = 1, b = [1], c = 'x' }
step.r.run = 'echo v {{ a + b | sum }}'
step.t = { from = 'r', extract = 'v (?<v>\S+)' }
";

#[test]
fn a_profile_gives_flags_and_the_command_line_wins() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.write(
        "config/pipe/config.toml",
        "[profile.p]\nrepeat = 3\nformat = 'csv'\nno_telemetry = true\nsamples = false\nset = { a = 10, b = [2, 3] }",
    );
    sandbox.pipe("run r.toml --profile p").exits(0).prints("v,samples,status\n15,3,ok\n");
    sandbox.pipe("run --profile=p --repeat 2 --set a=20 -- r.toml").exits(0).shows("25,2,ok");
    sandbox.pipe("run r.toml --format csv").exits(0).shows("2,1,ok");
}

#[test]
fn the_flag_wins_over_the_variable_and_that_over_the_usual_file() {
    let mut sandbox = Sandbox::with_recipe(RECIPE);
    for (file, value) in [("config/pipe/config.toml", 10), ("by-variable", 20), ("by-flag", 30)] {
        sandbox.write(file, format!("profile.p = {{ format = 'csv', set = ['r.a={value}'] }}"));
    }
    sandbox.pipe("run r.toml --profile p").shows("11,1,ok");
    sandbox.set_env("PIPE_CONFIG", "by-variable");
    sandbox.pipe("run r.toml --profile p").shows("21,1,ok");
    sandbox.pipe("run r.toml --profile p --config by-flag").shows("31,1,ok");
    sandbox.pipe("--config by-flag run r.toml --profile p").shows("31,1,ok");
    sandbox.pipe("run r.toml --config gone").exits(2).says("cannot read gone");
}

#[test]
fn a_mistake_in_the_config_is_named_and_nothing_runs() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.pipe("run r.toml --profile p").exits(2).says("there is no config file");
    for (text, message) in [
        ("profile.other = {}", "unknown profile `p`"),
        ("profile.p.repaet = 2", "did you mean `repeat`"),
        ("profile.p.rebuild = 'yes'", "`rebuild` is true or false"),
        ("profile.p.within = 5", "the profile `p` adds --within=5"),
        ("profiles.p = {}", "unknown field `profiles`"),
        ("profile.p = {}\nmirror.'' = 'x'", "a mirror maps"),
    ] {
        sandbox.write("c.toml", text);
        sandbox.pipe("run r.toml --config c.toml --profile p").exits(2).says(message);
    }
    assert!(!sandbox.path("results").exists());
}

#[test]
fn sources_come_from_the_mirror_and_the_record_keeps_the_recipes_addresses() {
    let sandbox = Sandbox::new();
    let root = sandbox.root();
    sandbox.write("git/part/b", "20");
    let part = sandbox.commit("git/part");
    sandbox.write("git/main/a", "100");
    sandbox.write(
        "git/main/.gitmodules",
        "[submodule \"part\"]\npath = part\nurl = https://code.invalid/part\n",
    );
    sandbox.commit("git/main");
    sandbox.sh(&format!(
        "cd git/main; git update-index --add --cacheinfo 160000,{part},part; git commit -qm part"
    ));
    sandbox.write("files/c", "3");
    let sha256 = sandbox.sh("sha256sum files/c | cut -c-64");
    sandbox.write(
        "r.toml",
        format!(
            r"step.src.clone = 'https://code.invalid/main'
            step.data = {{ download = 'https://code.invalid/releases/c', sha256 = '{sha256}' }}
            step.r = {{ from = 'src', run = 'echo v $(($(cat a) + $(cat part/b) + $(cat {{{{ step.data.dir }}}}/c)))' }}
            step.t = {{ from = 'r', extract = 'v (?<v>\S+)' }}"
        ),
    );
    sandbox.write(
        "config/pipe/config.toml",
        format!("[mirror]\n'https://code.invalid/' = '{root}/git/'\n'https://code.invalid/releases/' = '{root}/files/'"),
    );
    sandbox.pipe("run r.toml --out o --format csv").exits(0).shows("123,1,ok");
    let sources = &sandbox.json("o/run.json")["sources"];
    let mut locations = [0, 1].map(|index| sources[index]["location"].as_str().unwrap());
    locations.sort_unstable();
    assert_eq!(locations, ["https://code.invalid/main", "https://code.invalid/releases/c"]);

    sandbox.sh("rm -rf store");
    sandbox.pipe("bundle r.toml -o b").exits(0);
    sandbox.pipe("reproduce o").exits(0);
}
