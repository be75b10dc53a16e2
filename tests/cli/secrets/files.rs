//! Secrets in the files that records and bundles keep.

use super::assert_no_secret_in;
use crate::sandbox::Sandbox;
use crate::store::TABLE;

fn with_secret_in_files() -> Sandbox {
    let mut sandbox = Sandbox::with_recipe(&format!(
        "step.conf.files = 'conf'
        step.r.run = 'env -0 > variables; ln $SANDBOX/conf/hub.yaml; grep -c hf_ {{{{ step.conf.dir }}}}/hub.yaml'{TABLE}"
    ));
    sandbox.set_env("HF_TOKEN", "hf_SEKRET111");
    sandbox.write("conf/hub.yaml", "token: hf_SEKRET111\n");
    sandbox.write("conf/.env", "OTHER_PASSWORD=SEKRET-2\n");
    sandbox
}

#[test]
fn kept_files_are_masked_and_their_originals_are_not() {
    let sandbox = with_secret_in_files();
    sandbox.pipe("run r.toml --out o").exits(0);
    assert_no_secret_in(&sandbox, "o");
    assert_eq!(sandbox.read("o/work/r.r.1/hub.yaml"), "token: ************\n");
    assert_eq!(sandbox.read("conf/hub.yaml"), "token: hf_SEKRET111\n");
}

#[test]
fn a_host_masks_a_secret_in_files_that_only_the_head_has_a_variable_for() {
    let mut sandbox = crate::fleet::local_hosts(
        "step.conf.files = 'conf'\nstep.r.run = 'grep hf_ {{ step.conf.dir }}/hub.yaml'",
    );
    sandbox.set_env("HF_TOKEN", "hf_SEKRET111");
    sandbox.write("n1.env", "HF_TOKEN=");
    sandbox.write("conf/hub.yaml", "token: hf_SEKRET111\n");
    sandbox.pipe("run r.toml --hosts n1 --out o").exits(0);
    assert_eq!(sandbox.read("o/hosts/n1/logs/r.r.1.stdout"), "token: ************\n");
    assert_no_secret_in(&sandbox, "o");
}

#[test]
fn a_masked_copy_never_runs_and_the_original_does_while_it_is_the_same() {
    let sandbox = with_secret_in_files();
    sandbox.pipe("run r.toml --out o").exits(0);
    sandbox.sh("rm -r store");
    sandbox.pipe("reproduce o").exits(0).shows("same");
    sandbox.pipe("run --resume o").exits(0);
    sandbox.sh("cp -r conf saved; echo more >> conf/hub.yaml");
    for again in ["reproduce o", "run --resume o"] {
        sandbox.pipe(again).exits(2).says("does not keep the secret in o/recipes/r/conf/");
    }
    sandbox.sh("cp -r saved/. o/recipes/r/conf");
    sandbox.pipe("reproduce o").exits(0).shows("same");
}

#[test]
fn a_bundle_with_a_secret_is_refused_with_its_place() {
    let sandbox = with_secret_in_files();
    sandbox
        .pipe("bundle r.toml -o b")
        .exits(2)
        .says("conf/hub.yaml has a secret")
        .says("conf/.env");
    sandbox.write("r.toml", "step.r.run = 'true'\nenv.API_TOKEN = 'SEKRET-3'");
    sandbox.pipe("bundle r.toml -o b").exits(2).says("r.toml:2 has a secret").never_says("SEKRET");
    assert!(!sandbox.path("b").exists());
    sandbox.write("r.toml", "step.r.run = 'true'\nenv.API_TOKEN = '{{ env.HF_TOKEN }}'");
    sandbox.pipe("bundle r.toml -o b").exits(0);
    sandbox.write("r.toml", "step.b = { build = 'env > config.log', portable = true }");
    sandbox.pipe("bundle r.toml -o b --builds").exits(2).says("config.log of `b` has a secret");
}

#[test]
fn a_bundle_runs_without_the_token_of_its_download() {
    let sandbox = Sandbox::new();
    sandbox.write("data", "7\n");
    let sha256 = sandbox.sh("sha256sum data | cut -c-64");
    let recipe = |query: &str| {
        format!(
            "step.d = {{ download = 'https://files.invalid/data{query}', sha256 = '{sha256}' }}
            step.r.run = 'cat {{{{ step.d.dir }}}}/data'{TABLE}"
        )
    };
    sandbox.write("r.toml", recipe(""));
    sandbox.write("c.toml", format!("mirror.'https://files.invalid' = '{}'", sandbox.root()));
    sandbox.pipe("run r.toml --config c.toml").exits(0);
    sandbox.write("r.toml", recipe("?v=1&token=SEKRET-1"));
    sandbox.pipe("bundle r.toml -o b --offline").exits(0);
    sandbox.sh("rm -r store; mkdir x; tar xf b -C x; gzip -d x/*.gz");
    assert_no_secret_in(&sandbox, "x");
    assert_eq!(sandbox.pipe("run b --offline --format csv").exits(0).column("v"), ["7"]);
}

#[test]
fn an_untracked_file_is_only_named_in_the_record_and_is_in_no_other_checkout() {
    let sandbox = Sandbox::with_recipe(
        "params.rev = 'WORKTREE'
        step.s = { clone = 'repo', checkout = '{{ rev }}' }
        step.r.run = 'cd {{ step.s.dir }}; git cat-file --batch-all-objects --batch > $SANDBOX/objects'",
    );
    sandbox.write("repo/a", "old\n");
    sandbox.commit("repo");
    sandbox.write("repo/a", "new\n");
    sandbox.write("repo/notes", "SEKRET\n");
    sandbox.pipe("run r.toml --out o").exits(0);
    let log = sandbox.read("o/logs/r.s.log");
    assert!(log.contains("\n+new") && log.contains("A\tnotes"), "{log}");
    assert_no_secret_in(&sandbox, "o");
    sandbox.sh("grep -q SEKRET objects");
    sandbox.pipe("run r.toml --set rev=main").exits(0);
    assert_no_secret_in(&sandbox, "objects");
}

#[test]
fn only_files_that_pipe_wrote_are_replaced() {
    let sandbox = Sandbox::with_recipe(&format!("step.r.run = 'echo 1'{TABLE}"));
    sandbox.pipe("run r.toml").exits(0);
    for (command, name, foreign) in [
        ("report -o", "report.html", "<!DOCTYPE html><title>coverage</title>"),
        ("show --junit", "tests.xml", "<?xml version=\"1.0\"?><testsuites name=\"pytest\"/>"),
        ("bundle r.toml -o", "repo.bundle", "# v2 git bundle\n"),
    ] {
        sandbox.write(name, foreign);
        sandbox.pipe(&format!("{command} {name}")).exits(2).says("exists and is not");
        assert_eq!(sandbox.read(name), foreign);
        for _ in 0..2 {
            sandbox.pipe(&format!("{command} own-{name}")).exits(0);
        }
    }
}
