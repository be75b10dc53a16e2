//! The copy that `from` gives is a tree of its own, with the original's modes.

use super::{TABLE, figures};
use crate::sandbox::Sandbox;

#[test]
fn git_apply_patches_its_own_tree_though_the_store_and_the_record_lie_in_a_checkout() {
    for steps in [
        "step.b = { from = 'src', build = 'git apply fast.patch' }\nstep.r.run = 'cat {{ step.b.dir }}/n'",
        "step.r = { from = 'src', run = 'git apply fast.patch; cat n' }",
    ] {
        let sandbox = Sandbox::with_recipe(&format!("step.src.files = 'src'\n{steps}{TABLE}"));
        sandbox.write("src/n", "1\n");
        sandbox
            .write("src/fast.patch", "diff --git a/n b/n\n--- a/n\n+++ b/n\n@@ -1 +1 @@\n-1\n+2\n");
        sandbox.sh("git init -q");
        assert_eq!(figures(&sandbox, ""), ["2"], "{steps}");
    }
}

#[test]
fn what_a_step_does_to_a_clones_git_folder_reaches_no_other() {
    let sandbox = Sandbox::with_recipe(&format!(
        "params.more = 'tag scratch'\nstep.src.clone = 'repo'
         step.r = {{ repeat = 2, run = 'cd {{{{ step.src.dir }}}}; git status; git describe --always --dirty >/dev/null; git tag | wc -l; eval git {{{{ more }}}}' }}{TABLE}"
    ));
    sandbox.write("repo/a", "");
    sandbox.commit("repo");
    assert_eq!([figures(&sandbox, ""), figures(&sandbox, "")], [["0"], ["0"]]);
    sandbox.pipe("run r.toml --set 'more=config a.b c'").exits(1).says(".git/config was altered");
    sandbox
        .pipe("run r.toml --set 'more=config a.b'")
        .exits(1)
        .says("src: checked out")
        .says("exit 1");
}

#[test]
fn a_patch_after_configure_reaches_the_program() {
    let patch = "sweep.n = [1, 2]\nfrom = 'configured'";
    let make = "sed -i s/1/{{ n }}/ n.in; make -s";
    for steps in [
        format!(
            "[step.b]\n{patch}\nbuild = '{make}'\n[step.r]\nrun = 'cat {{{{ step.b.dir }}}}/n'"
        ),
        format!("[step.r]\n{patch}\nrun = '{make}; cat n; rm n n.in'"),
    ] {
        let sandbox = Sandbox::with_recipe(&format!(
            "step.src.files = 'src'\nstep.configured = {{ from = 'src', build = 'sh configure; make' }}\n{steps}{TABLE}"
        ));
        sandbox.write("src/n.in", "1\n");
        sandbox.write(
            "src/configure",
            "ln -s $PWD/n.in link; printf '%s/n: %s/link\\n\\tcp $< $@\\n' $PWD $PWD > Makefile",
        );
        assert_eq!(figures(&sandbox, "--out out"), ["1", "2"]);
        assert_eq!(sandbox.sh("find out -path '*/work/*' -name Makefile"), "");
    }
}

#[test]
#[ignore = "needs cmake, ninja and Python's venv"]
fn a_copy_of_a_cmake_build_or_a_venv_uses_its_own_files() {
    for generator in ["Ninja", "Unix Makefiles"] {
        let sandbox = Sandbox::with_recipe(&format!(
            "step.src.files = 'src'
             step.configured = {{ from = 'src', build = 'cmake -B out -G \"{generator}\"; cmake --build out' }}
             step.b = {{ from = 'configured', sweep.n = [1, 2], build = 'sed -i s/1/{{{{ n }}}}/ rate.c; cmake --build out' }}
             step.r.run = '{{{{ step.b.dir }}}}/out/bench'{TABLE}"
        ));
        sandbox.write("src/rate.c", "int rate(void) { return 1; }");
        sandbox.write(
            "src/main.c",
            "#include <stdio.h>\nint rate(void);\nint main(void) { printf(\"%d\\n\", rate()); }",
        );
        sandbox.write(
            "src/CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nadd_library(rate SHARED rate.c)
             add_executable(bench main.c)\ntarget_link_libraries(bench rate)",
        );
        assert_eq!(figures(&sandbox, ""), ["1", "2"], "{generator}");
    }
    let sandbox = Sandbox::with_recipe(
        "step.venv.build = 'python3 -m venv v'
         step.b = { from = 'venv', build = 'v/bin/pip --version | grep -F $PWD/v/' }",
    );
    sandbox.pipe("run r.toml").exits(0);
}

#[test]
fn folders_keep_their_modes() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.a.build = 'mkdir -m 700 private; mkdir -m 1777 open; mkdir fixed; pwd > fixed/a; chmod 555 fixed; chmod 750 .'
         step.b = {{ from = 'a', build = 'true' }}
         step.r = {{ from = 'b', run = 'stat -c %a private open fixed . | tr -d \"\\n\"' }}{TABLE}"
    ));
    let ran = sandbox.pipe("run r.toml --out out").exits(0);
    assert_eq!(sandbox.read("out/logs/r.r.1.stdout"), "7001777555750", "{}", ran.stderr);
}

#[test]
#[ignore = "needs Python"]
fn python_is_warm_after_a_warm_up_and_cold_in_the_next_run() {
    for keys in
        ["run = 'python3 {{ step.src.dir }}/bench.py'", "from = 'src'\nrun = 'python3 bench.py'"]
    {
        let sandbox = Sandbox::with_recipe(&format!(
            "params.warmup = 1\nstep.src.files = 'src'\n[step.r]\nwarmup = '{{{{ warmup }}}}'\nenv.PYTHONDONTWRITEBYTECODE = ''\n{keys}{TABLE}"
        ));
        sandbox.write("src/work.py", "");
        sandbox.write(
            "src/bench.py",
            "import importlib.util, os\nprint(int(os.path.exists(importlib.util.find_spec('work').cached)))\nimport work",
        );
        assert_eq!(figures(&sandbox, "--out out"), ["1"], "{keys}");
        assert_eq!(figures(&sandbox, "--set warmup=0"), ["0"], "{keys}");
        assert_eq!(sandbox.sh("find out -name __pycache__"), "");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_copy_has_no_bytecode_that_names_another_folder() {
    let read = "python3 -c \"import place; print(open(place.FILE).read())\"";
    for steps in [
        format!(
            "step.b = {{ from = 'a', build = 'echo 2 > n' }}\nstep.r.run = 'cd {{{{ step.b.dir }}}}; {read}'"
        ),
        format!(
            "[step.r]\nfrom = 'a'\nrepeat = 3\nenv.PYTHONDONTWRITEBYTECODE = ''\nrun = 'echo 2 > n; {read}; rm n'"
        ),
    ] {
        let sandbox = Sandbox::with_recipe(&format!(
            "step.a.build = '''echo 1 > n; echo \"FILE = '$PWD/n'\" > place.py; {read}'''\n{steps}{TABLE}"
        ));
        assert_eq!(figures(&sandbox, ""), ["2"], "{steps}");
    }
}

#[test]
fn a_step_that_reads_the_original_of_a_changed_file_fails() {
    let with = |steps: &str| {
        // No rewriting finds a path that is kept backwards.
        let sandbox = Sandbox::with_recipe(&format!(
            "step.a.build = '''echo 1 > n; pwd > other; pwd | rev > place; echo 'cat $(rev < place)/other $(rev < place)/n' > show'''
             {steps}{TABLE}"
        ));
        sandbox.pipe("run r.toml")
    };
    let patched = "step.b = { from = 'a', build = 'echo 2 > n' }";
    for (steps, changer) in [
        ("step.r = { from = 'a', run = 'echo 2 > n; sh show' }", "r"),
        ("step.b = { from = 'a', build = 'echo 2 > n; sh show' }\nstep.r.run = 'echo 1'", "b"),
        (&format!("{patched}\nstep.r.run = 'cd {{{{ step.b.dir }}}}; sh show'"), "b"),
        (&format!("{patched}\nstep.r = {{ from = 'b', run = 'sh show' }}"), "b"),
    ] {
        with(steps).exits(1).says(&format!(
            "it read n in the folder of `a`, and not the copy that `{changer}` has changed"
        ));
    }
    for steps in [
        "step.r = { from = 'a', run = 'touch n other; sh show' }",
        "step.r = { from = 'a', run = 'echo 2 > n; cat {{ step.a.dir }}/n' }",
        "step.r = { from = 'a', sweep.k = [1, 2], together = 'k', run = 'echo 2 > n; cat n' }",
        "step.b = { from = 'a', build = 'echo 2 > n; cat {{ step.a.dir }}/n' }\nstep.r.run = 'echo 1'",
    ] {
        with(steps).exits(0);
    }
}

#[test]
#[ignore = "needs meson"]
fn meson_configures_the_copy() {
    let sandbox = Sandbox::with_recipe(
        "[step.a]\nwrite.'meson.build' = \"project('p')\"\nbuild = 'meson setup out'
         [step.b]\nfrom = 'a'\nbuild = 'meson configure out -Doptimization=2; meson compile -C out'",
    );
    sandbox.pipe("run r.toml").exits(0);
}

#[test]
fn gcc_finds_its_profile_in_a_copy() {
    let make = "gcc -O2 -fprofile-generate=prof -c m.c; gcc -fprofile-generate m.o";
    let remake = "gcc -O2 -fprofile-use=prof -Werror=missing-profile -c m.c";
    for (first, second) in [("./a.out", "true"), ("true", "./a.out")] {
        let sandbox = Sandbox::with_recipe(&format!(
            "[step.a]\nwrite.'m.c' = 'int main(void) {{ return 0; }}'\nbuild = '{make}; {first}'
             [step.b]\nfrom = 'a'\nbuild = '{second}; {remake}'"
        ));
        sandbox.pipe("run r.toml").exits(0);
    }
}

#[test]
fn a_clone_and_its_copies_are_clean_whatever_a_step_did_to_the_index() {
    let is_clean = "git diff-index --quiet HEAD";
    let sandbox = Sandbox::with_recipe(&format!(
        "step.src.clone = 'repo'
         step.b = {{ from = 'src', build = '{is_clean}' }}
         step.r = {{ repeat = 2, run = 'cd {{{{ step.src.dir }}}}; {is_clean}; git rm -q --cached a' }}
         step.last = {{ from = 'src', after = ['r'], run = '{is_clean}' }}"
    ));
    sandbox.write("repo/a", "1");
    sandbox.commit("repo");
    for _ in 0..2 {
        sandbox.pipe("run r.toml").exits(0);
    }
}
