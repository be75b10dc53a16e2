//! Secrets that come by a flag, a prelude, a mirror or a recipe's text.

use super::assert_no_secret_in;
use crate::fleet::local_hosts;
use crate::sandbox::Sandbox;
use crate::store::TABLE;

#[test]
fn a_secret_in_a_wrapper_a_prelude_or_a_param_reaches_the_step_and_no_file() {
    let sandbox = Sandbox::with_recipe(&format!(
        "params.flags = ''
        step.r.run = 'echo $API_KEY $HF_TOKEN {{{{ flags | raw }}}} | tee $SANDBOX/seen >&2; echo 1'{TABLE}"
    ));
    sandbox.write(
        "config/pipe/config.toml",
        "profile.p.prelude = ['export NCCL_ALGO=Ring HF_TOKEN=SEKRET-1']",
    );
    let flags =
        "--wrap 'env API_KEY=SEKRET-2' --set flags='--api-key SEKRET-3 --password=SEKRET-4 -n 8'";
    sandbox.pipe(&format!("run r.toml --profile p --out o --junit o.xml {flags}")).exits(0);
    assert_eq!(sandbox.read("seen").matches("SEKRET").count(), 4);
    sandbox.pipe("report o -o o.html").exits(0);
    assert_no_secret_in(&sandbox, "o o.xml o.html store");
    let params = &sandbox.json("o/run.json")["recipes"][0]["params"];
    assert_eq!(params["flags"], "--api-key *** --password=*** -n 8");
}

#[test]
fn a_fleet_keeps_no_secret_of_its_flags_or_of_a_prelude_that_fails() {
    let sandbox = local_hosts(&format!("step.r.run = 'echo $DB_PASSWORD >&2; echo 1'{TABLE}"));
    let wrap = r#"--wrap "env 'DB_PASSWORD=a b SEKRET'""#;
    sandbox.pipe(&format!("run r.toml --hosts n1 --out o {wrap}")).exits(0);
    let prelude = "--prelude='false --token SEKRET-1 A=1,HF_TOKEN=SEKRET-2'";
    let ran = sandbox.pipe(&format!("run r.toml --hosts n1 --out p --junit p.xml {prelude}"));
    assert_ne!(ran.code, 0);
    assert!(sandbox.read("p.xml").contains("false --token ***"));
    assert_no_secret_in(&sandbox, "o p p.xml");
}

#[test]
fn a_step_that_does_not_run_leaves_no_secret_of_any_of_its_commands() {
    let sandbox = Sandbox::with_recipe(
        "step.r.run = 'true'
         step.b = { when = 'false', make = ['HF_TOKEN=SEKRET-1'] }
         step.s = { when = 'false', run = ['x', '--api-key', 'SEKRET-2'], prepare = 'HF_TOKEN=SEKRET-3 x' }",
    );
    sandbox.pipe("run r.toml --out o").exits(0);
    assert_no_secret_in(&sandbox, "o");
}

#[test]
fn a_masked_wrapper_is_asked_for_again() {
    let sandbox = Sandbox::with_recipe(&format!("step.r.run = 'echo ${{#API_KEY}}'{TABLE}"));
    let wrap = "--wrap 'env API_KEY=SEKRET-1'";
    sandbox.pipe(&format!("run r.toml --out o {wrap}")).exits(0);
    for again in ["reproduce o", "run --resume o"] {
        sandbox.pipe(again).exits(2).says("does not keep the secret in --wrap");
        sandbox.pipe(&format!("{again} {wrap}")).exits(0);
    }
    sandbox.pipe("run --resume o --wrap nice").exits(2).says("cannot change --wrap");
    assert_no_secret_in(&sandbox, "o results");
}

#[test]
fn flags_that_only_look_like_secrets_change_no_key_and_no_copy() {
    let recipe = r#"params.flags = '--sort-key timestamp_descending'
        step.r.run = 'set -- {{ flags | raw }} --draft-token Llama-3-8B; token=postgres; echo $2 1; echo $4 2; echo $token 3'
        step.t = { from = 'r', extract = '(?<k>\S+) (?<v>\d+)', keys = ['k'] }"#;
    let mut sandbox = Sandbox::with_recipe(recipe);
    sandbox.set_env("PGPASSWORD", "postgres");
    let ran = sandbox.pipe("run r.toml --out o --format csv").exits(0);
    assert_eq!(ran.column("k"), ["timestamp_descending", "Llama-3-8B", "postgres"]);
    assert_eq!(sandbox.read("o/recipes/r/r.toml"), recipe);
    sandbox.pipe("reproduce o").exits(0);
    sandbox.pipe("bundle r.toml -o b").exits(0);
}

#[test]
fn a_password_that_is_a_word_or_a_number_is_masked_and_changes_no_figure() {
    let mut sandbox = Sandbox::with_recipe(&format!(
        "env.DB_PASSWORD = 'marmalade'
        step.r.run = 'echo $DB_PASSWORD $PIN_SECRET | tee kept >&2; echo 1234567890'{TABLE}"
    ));
    sandbox.set_env("PIN_SECRET", "23456789");
    let ran = sandbox.pipe("run r.toml --out o --format csv").exits(0);
    assert_eq!(ran.column("v"), ["1234567890"]);
    assert_eq!(sandbox.read("o/logs/r.r.1.stderr"), "********* ********\n");
    assert_eq!(sandbox.sh("grep -rl marmalade o || test $? = 1"), "");
}

#[test]
fn a_secret_of_a_step_that_does_not_run_is_masked_in_the_recipes_copy() {
    let sandbox = Sandbox::with_recipe(
        "step.r.run = 'true'
        step.other = { when = 'false', env.API_TOKEN = 'SEKRET-1', run = 'login --password SEKRET-2' }",
    );
    sandbox.pipe("run r.toml --out o").exits(0);
    assert_no_secret_in(&sandbox, "o");
    sandbox.sh("rm r.toml");
    sandbox.pipe("run --resume o").exits(2).says("the record does not keep this secret");
}

#[test]
fn a_mirror_can_have_any_address_and_its_password_stays_out_of_the_record() {
    let sandbox = Sandbox::with_recipe(
        "step.s.clone = 'https://git.invalid/x'\nstep.r.run = 'cat {{ step.s.dir }}/a'",
    );
    sandbox.write("site=1/x/a", "1");
    sandbox.commit("site=1/x");
    let mirror = |target: &str| format!("mirror.'https://git.invalid/' = '{target}'");
    sandbox.write("c.toml", mirror(&format!("{}/site=1/", sandbox.root())));
    sandbox.pipe("run r.toml --config c.toml").exits(0);
    // No helper of git's serves this scheme, so no network is asked.
    sandbox.write("c.toml", mirror("none://ci:SEKRET/a+b==@mirror.invalid/"));
    sandbox.pipe("run r.toml --config c.toml").exits(1).never_says("SEKRET");
    assert_no_secret_in(&sandbox, "results store");
}
