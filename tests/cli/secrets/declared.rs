//! A param's `secret` counts for more than its name.

use super::assert_no_secret_in;
use crate::sandbox::Sandbox;

fn with_param(param: &str) -> Sandbox {
    Sandbox::with_recipe(&format!(
        r#"
        params.job = {param}
        [step.r]
        run = 'echo {{{{ job }}}} 7 | tee "$SANDBOX/seen"'
        [step.t]
        from = 'r'
        extract = '^(?<name>\S+) (?<v>\d+)'
        keys = ['name']
        "#
    ))
}

#[test]
fn a_param_that_is_no_secret_keeps_its_row_key() {
    for (keys, shown) in [("", "***"), (", secret = false", "random_read_4k")] {
        let mut sandbox = with_param(&format!("{{ default = '{{{{ env.BENCH_KEY }}}}'{keys} }}"));
        sandbox.set_env("BENCH_KEY", "random_read_4k");
        let table = format!("name,v,samples,status\n{shown},7,1,ok\n");
        sandbox.pipe("run r.toml --format csv").exits(0).prints(&table);
        sandbox.pipe("show --format csv").exits(0).prints(&table);
        sandbox.pipe("list r.toml").exits(0).shows(shown);
    }
}

#[test]
fn a_recipe_cannot_unmask_a_variable_that_is_certain_to_be_a_secret() {
    let mut sandbox = with_param("{ default = '{{ env.HF_TOKEN }}', secret = false }");
    sandbox.set_env("HF_TOKEN", "hf_SEKRET111");
    sandbox.pipe("run r.toml").exits(0);
    assert_no_secret_in(&sandbox, "results");
}

#[test]
fn a_param_that_is_a_secret_is_masked_whatever_its_name() {
    for (default, set, seen) in [
        ("SEKRET-one", "", "SEKRET-one 7\n"),
        ("SEKRET-one", "--set job=SEKRET-two", "SEKRET-two 7\n"),
        ("", "--set r.job=SEKRET-two", "SEKRET-two 7\n"),
    ] {
        let sandbox = with_param(&format!("{{ default = '{default}', secret = true }}"));
        for command in ["plan", "list", "run"] {
            let ran = sandbox.pipe(&format!("{command} r.toml {set}")).exits(0);
            assert!(!ran.stdout.contains("SEKRET") && !ran.stderr.contains("SEKRET"), "{command}");
        }
        assert_eq!(sandbox.read("seen"), seen);
        assert_no_secret_in(&sandbox, "results");
    }
}

#[test]
fn a_secret_must_be_text() {
    let sandbox = with_param("{ default = 1234, secret = true }");
    sandbox.pipe("check r.toml").exits(2).says("the secret `job` must be text");
}
