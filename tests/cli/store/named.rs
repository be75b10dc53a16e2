//! A key covers the programs that a build names, and a build that names its recipe's folder is warned of.

use super::{TABLE, figures};
use crate::sandbox::Sandbox;

#[test]
fn a_new_version_of_a_named_program_rebuilds() {
    for (program, build) in [
        ("bin/ninja", "build = 'ninja'"),
        ("bin/generate", "build = 'true && time nice -n 1 generate'"),
        ("bin/generate", "build = ['sh', '-c', 'generate']"),
        ("bin/generate", "build = '$TOOL'\nenv.TOOL = 'generate'"),
        ("bin/generate", "build = 'sh go.sh'\nwrite.'go.sh' = 'generate'"),
        ("bin/mycc", "make = ['CC=mycc']\nwrite.Makefile = \"all:\\n\\t$(CC)\""),
        ("opt/mycc", "make = ['X=ROOT/opt/mycc']\nwrite.Makefile = \"all:\\n\\t$(X)\""),
        ("opt/my cc", "build = '\"ROOT/opt/my cc\"'"),
        ("opt/generate", "build = '~/opt/generate'"),
        ("opt/generate", "build = 'PATH=ROOT/opt:$PATH generate'"),
        ("kit/bin/nvcc", "make = ['KIT=ROOT/kit']\nwrite.Makefile = \"all:\\n\\t$(KIT)/bin/nvcc\""),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.set_env("HOME", &sandbox.root());
        let build = build.replace("ROOT", &sandbox.root());
        let run = "[step.r]\nrun = 'cat {{ step.b.dir }}/out'";
        sandbox.write("r.toml", format!("[step.b]\n{build}\n{run}{TABLE}"));
        for version in ["1", "2"] {
            sandbox.script(program, &format!("test $# = 1 || echo {version} > out"));
            assert_eq!(figures(&sandbox, ""), [version], "{build}");
        }
        sandbox.pipe("run r.toml").exits(0).says("b: cached");
    }
}

#[test]
fn a_wrapper_that_a_cmake_define_names_is_known_by_its_version() {
    let sandbox = Sandbox::with_recipe("[step.b]\ncmake = { CMAKE_C_COMPILER = 'wrapper' }");
    sandbox.script("bin/cmake", "");
    sandbox.script("bin/wrapper", "cat $SANDBOX/version");
    sandbox.write("version", "1.0");
    sandbox.pipe("run r.toml").exits(0);
    sandbox.write("version", "2.0");
    sandbox.pipe("run r.toml").exits(0).says("b: rebuilding, wrapper changed");
}

#[test]
fn no_other_word_is_run_and_a_file_that_a_build_writes_is_not_keyed() {
    let sandbox = Sandbox::new();
    sandbox.write("r.toml", format!("step.b.build = 'echo reboot >> {}/log'", sandbox.root()));
    sandbox.script("bin/reboot", "touch $SANDBOX/ran");
    sandbox.pipe("run r.toml").exits(0);
    sandbox.pipe("run r.toml").exits(0).says("b: cached");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn inputs_sees_through_links_and_loops() {
    let sandbox = Sandbox::new();
    let root = sandbox.root();
    sandbox.write(
        "r.toml",
        format!("step.b = {{ inputs = ['sdk'], build = 'cp {root}/sdk/include/h .' }}\nstep.r.run = 'cat {{{{ step.b.dir }}}}/h'{TABLE}"),
    );
    sandbox.sh("mkdir sdk real; ln -s ../real sdk/include; ln -s ../sdk real/up; ln -s self sdk/self; echo h > real/.gitignore");
    for version in ["1", "2"] {
        sandbox.write("real/h", version);
        assert_eq!(figures(&sandbox, ""), [version]);
    }
}

#[test]
fn the_recipes_folder_is_also_known_by_its_path() {
    let sandbox = Sandbox::new();
    sandbox.sh("touch a.c; mkdir toolkit");
    let build = |command: &str| {
        let command = command.replace("HERE", &sandbox.root());
        sandbox.write("r.toml", format!("step.b.build = '{command}'"));
        sandbox.pipe("run r.toml").exits(0)
    };
    build("cat HERE/a.c").says("not run again when a.c changes");
    build("cd HERE && cat a.c").says("not run again");
    build("ls HERE/toolkit").never_says("not run again");
}

#[test]
fn each_route_to_the_recipes_folder_is_warned_of_unless_inputs_covers_it() {
    for route in [
        "[step.b]\nbuild = 'cat {{ recipe.dir }}/a.c'",
        "env.SRC = '{{ recipe.dir }}/a.c'\n[step.b]\nbuild = 'cat $SRC'",
        "params.dir = '{{ recipe.dir }}'\nparams.src = '{{ dir }}/a.c'\n[step.b]\nbuild = 'cat {{ src }}'",
        "[step.b]\nsweep.src = ['{{ recipe.dir }}/a.c']\nbuild = 'cat {{ src }}'",
    ] {
        let sandbox = Sandbox::with_recipe(route);
        sandbox.sh("touch a.c other");
        sandbox.pipe("run r.toml").exits(0).says("not run again when the files under `recipe.dir`");
        sandbox.write("r.toml", format!("{route}\ninputs = ['other']"));
        sandbox.pipe("run r.toml").exits(0).says("not run again when a.c changes");
        sandbox.write("r.toml", format!("{route}\ninputs = ['a.c']"));
        sandbox.pipe("run r.toml").exits(0).never_says("not run again");
    }
}
