//! Secrets reach the steps, no file and no message, and change no result.

mod commands;
mod declared;
mod files;
mod looking;
mod modes;

use crate::sandbox::Sandbox;

/// Fails if any file under the folders has `SEKRET` in it.
#[track_caller]
fn assert_no_secret_in(sandbox: &Sandbox, folders: &str) {
    sandbox.assert_nowhere("SEKRET", folders);
}

#[test]
fn a_secret_reaches_no_file_in_any_quoting() {
    let mut sandbox = Sandbox::with_recipe(
        r#"
        params.api_token = '{{ env.HF_TOKEN }}'
        [step.b]
        write.netrc = 'password {{ env.DB_PASSWORD }}'
        build = 'grep -q "pw1" netrc'
        [step.r]
        sweep.who = ['{{ env.HF_TOKEN }}']
        write.conf = 'token: {{ env.HF_TOKEN }}'
        stdin = '{{ env.DB_PASSWORD }}'
        record.seen = '^token: (.*)'
        run = '''
        cat conf | tee "$SANDBOX/seen"; echo
        echo {{ {'p': env.DB_PASSWORD} | tojson }} "{{ env.DB_PASSWORD }}" {{ step.b.dir }}
        printf '%q\n' "$(cat)"
        echo v 1'''
        [step.t]
        from = 'r'
        extract = '^v (?<v>\S+)'
        assert = ["api_token != ''"]
        "#,
    );
    sandbox.set_env("HF_TOKEN", "hf_SEKRET111");
    sandbox.set_env("DB_PASSWORD", r#"SEKRET&'"$ <pw1"#);
    sandbox.pipe("run r.toml --out o --junit o.xml --verbose").exits(0).never_says("SEKRET");
    assert_eq!(sandbox.read("seen"), "token: hf_SEKRET111");
    sandbox.pipe("report o -o o.html").exits(0);
    assert_no_secret_in(&sandbox, "o o.xml o.html store");
    sandbox.pipe("run --resume o").exits(0).never_says("SEKRET");
}

#[test]
fn checks_and_tables_read_the_output_as_it_was_printed() {
    let mut sandbox = Sandbox::with_recipe(
        r#"
        params.refused = false
        [step.r]
        run = 'echo "user $HF_TOKEN took 5"; {% if refused %}echo "denied $HF_TOKEN"{% endif %}'
        reject = ['denied hf_\w+']
        [step.t]
        from = 'r'
        extract = 'user (?<user>\w+) took (?<v>\d+)'
        keys = ['user']
        "#,
    );
    sandbox.set_env("HF_TOKEN", "hf_SEKRET111");
    sandbox.pipe("run r.toml --format csv").exits(0).prints("user,v,samples,status\n***,5,1,ok\n");
    sandbox.pipe("run r.toml --set refused=true").exits(1).never_says("SEKRET");
    assert_no_secret_in(&sandbox, "results");
}

#[test]
fn rows_that_differ_only_in_a_secret_are_not_pooled() {
    let mut sandbox = Sandbox::with_recipe(
        r#"step.r.run = 'echo $A_TOKEN 1; echo $B_TOKEN 9'
        step.t = { from = 'r', extract = '(?<who>\w+) (?<v>\d+)', keys = ['who'] }"#,
    );
    sandbox.set_env("A_TOKEN", "SEKRET_one");
    sandbox.set_env("B_TOKEN", "SEKRET_two");
    sandbox
        .pipe("run r.toml --format csv")
        .exits(0)
        .prints("who,v,samples,status\n*** 1,1,1,ok\n*** 2,9,1,ok\n");
}

#[test]
fn keys_of_several_lines_and_tokens_in_queries_are_masked() {
    let mut sandbox = Sandbox::with_recipe(
        r#"params.address = 'https://example.invalid/a?size=123456x&token=SEKRET-in-query'
        step.r.run = '''echo $MY_PRIVATE_KEY; echo "$MY_PRIVATE_KEY" | sed -n '2s/^/  /p'; echo $MYSQL_PWD {{ address }}
        echo "https://example.invalid/?X-Amz-Signature=SEKRET-signed"'''"#,
    );
    sandbox.set_env(
        "MY_PRIVATE_KEY",
        "-----BEGIN KEY-----\nSEKRETline1\nSEKRETline2\n-----END KEY-----\n",
    );
    sandbox.set_env("MYSQL_PWD", "SEKRET-of-mysql");
    sandbox.pipe("run r.toml --out o").exits(0);
    assert!(sandbox.read("o/logs/r.r.1.stdout").contains("?size=123456x&token=***"));
    assert_no_secret_in(&sandbox, "o");
}

#[test]
fn a_plain_value_in_the_recipes_text_is_no_secret_unless_its_name_leaves_no_doubt() {
    let sandbox = Sandbox::with_recipe(
        r#"params = { x_token = 'Llama-3-8B', db_pass = 'SEKRET-a', y_token = '' }
        step.r.run = 'echo {{ x_token }} 5; echo {{ db_pass }} {{ y_token }} >&2'
        step.t = { from = 'r', extract = '^(?<k>\S+) (?<v>\d+)$', keys = ['k'] }"#,
    );
    let ran = sandbox.pipe("run r.toml --set y_token=SEKRET-b --out o --format csv").exits(0);
    assert_eq!(ran.column("k"), ["Llama-3-8B"]);
    assert_no_secret_in(&sandbox, "o");
}

#[test]
fn a_models_tokens_are_no_secrets() {
    let sandbox = Sandbox::with_recipe(
        r#"
        params = { token_dtype = 'bfloat16', eos_token = '<|endoftext|>' }
        step.r.run = 'echo {{ token_dtype }} {{ eos_token }} 1'
        [step.t]
        from = 'r'
        extract = '(?<d>\S+) (?<end>\S+) (?<v>\d+)'
        keys = ['d', 'end']
        assert = ["d != 'bfloat16' or v > 100"]
        "#,
    );
    sandbox.pipe("run r.toml --format csv --out o").exits(3).shows("bfloat16,<|endoftext|>,1,");
    assert_eq!(sandbox.read("o/logs/r.r.1.stdout"), "bfloat16 <|endoftext|> 1\n");
}

#[test]
fn a_secret_that_a_prelude_reads_from_a_file_and_traces_is_masked() {
    let sandbox = crate::fleet::local_hosts(crate::fleet::FIGURES);
    sandbox.write("site.sh", "export HF_TOKEN=hf_Zq81xKp0Lm3Vt7Yw2Rb");
    sandbox.pipe("run r.toml --hosts a --prelude 'set -x; . $SANDBOX/site.sh' --out out").exits(0);
    let log = sandbox.read("out/logs/a.log");
    assert!(log.contains("HF_TOKEN=***") && !log.contains("Zq81"), "{log}");
}
