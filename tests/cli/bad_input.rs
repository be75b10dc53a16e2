//! Odd files, odd names and input past the limits.

use proptest::prelude::*;

use crate::sandbox::Sandbox;

const RECIPE: &str = "[step.r]\nrun = '''\necho v=1\n'''\ntimeout = 'TIME'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.+)'\n";

#[test]
fn recipes_as_people_save_them_work() {
    let sandbox = Sandbox::new();
    let with = |time: &str| RECIPE.replace("'TIME'", time);
    let utf16 =
        format!("\u{feff}{}", with("60")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [
        format!("\u{feff}{}", with("'10s'")).into_bytes(),
        with("'1h30m'").replace('\n', "\r\n").into_bytes(),
        with("'90'").into_bytes(),
        utf16,
    ] {
        sandbox.write("r.toml", text);
        sandbox.pipe("run r.toml --format csv").exits(0).prints("v,samples,status\n1,1,ok\n");
    }
}

#[test]
fn what_is_no_recipe_is_called_what_it_is() {
    let sandbox = Sandbox::new();
    for (content, message) in [
        (&b"{\"step\": {}}"[..], "this file must be TOML"),
        (b"steps:\n  - run: true\n", "this file must be TOML"),
        (b" \n", "is empty"),
        (b"# only a comment\n", "no step"),
        (b"\x7fELF\xff\xfe", "not UTF-8"),
    ] {
        sandbox.write("r.toml", content);
        sandbox.pipe("run r.toml").exits(2).says(message);
    }
    sandbox.sh("mkdir folder");
    sandbox.pipe("run folder").exits(2).says("is a folder");
    sandbox.pipe("run absent.toml").exits(2).says("does not exist");
    sandbox.pipe("run memroy").exits(2).says("`memory`");
}

#[test]
fn odd_paths_and_values_work_and_nothing_is_written_elsewhere() {
    let mut sandbox = Sandbox::new();
    let values = [
        "a/b",
        "a_b",
        "../x",
        "../../../x",
        "A_B",
        &"x".repeat(300),
        &("x".repeat(299) + "y"),
        "it's ü",
    ];
    sandbox.write(
        "it's here/my r.toml",
        format!(
            "name = '../odd name'\n[step.s]\nfiles = 'my data'
             [step.b]\nfrom = 's'\nsweep.text = {values:?}\nbuild = 'printf %s {{{{ text }}}} > out'
             [step.r]\nrun = 'test \"$(cat {{{{ step.b.dir }}}}/out)\" = {{{{ text }}}}; touch left; echo v={{{{ text | length }}}}'
             [step.t]\nfrom = 'r'\nextract = 'v=(?<v>.+)'"
        ),
    );
    sandbox.write("it's here/my data/a file", "");
    sandbox.set_env("PIPE_CACHE", &format!("{}/bob's store", sandbox.root()));
    let ran = sandbox.pipe("run \"it's here/my r.toml\" --out \"bob's out\" --format csv").exits(0);
    assert_eq!(ran.column("text"), values);
    assert_eq!(ran.column("v"), ["3", "3", "4", "10", "3", "300", "300", "6"]);
    assert_eq!(sandbox.sh("ls \"bob's out/work\" | wc -l"), "8");
    assert_eq!(
        sandbox.sh("LC_ALL=C ls -I bin"),
        "bob's out\nbob's store\ngitconfig\nit's here\nquiet.lock"
    );
}

#[test]
fn text_stays_text_in_csv_and_markdown() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'true'\n[step.t]\nfrom = 'r'\nextract = '^(?<k>.+) (?<v>\\S+)$'\nkeys = ['k']",
    );
    sandbox.write("log", "=SUM(A1) -1.5\n@x 1\n-2 2\n+a|<b> 3\n");
    let ran = sandbox.pipe("extract r.toml log --format csv").exits(0);
    assert_eq!(ran.column("k"), ["'=SUM(A1)", "'@x", "-2", "'+a|<b>"]);
    assert_eq!(ran.column("v")[0], "-1.5");
    sandbox.pipe("extract r.toml log --format markdown").exits(0).shows("\\|").never_says("|<b>");
    sandbox.pipe("extract r.toml log --format json").exits(0).shows("\"=SUM(A1)\"");
}

#[test]
fn input_past_a_limit_is_refused_in_bounded_memory() {
    let sandbox = Sandbox::new();
    for depth in 0..20 {
        sandbox.write(&format!("{depth}.toml"), format!("include = ['{}.toml']", depth + 1));
    }
    let running = |command: &str| format!("[step.r]\nrun = \"echo {command}\"");
    let doubling: String =
        (0..60).map(|n| format!("p{} = '{{{{ p{n} ~ p{n} }}}}'\n", n + 1)).collect();
    for (recipe, limit) in [
        ("#".repeat(17 << 20), "16 MiB"),
        ("include = ['0.toml']".to_owned(), "16"),
        (running("") + "\nsweep.a = { start = 1, end = 1000000000000 }", "200000"),
        (running("") + "\nsweep.a = '{{ range(9999) }}'\nsweep.b = '{{ range(9999) }}'", "200000"),
        (
            running("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            "takes too long",
        ),
        (running("{{ 'x' * 99999999999 }}"), "cannot take"),
        (running("{{ 'x\\\\ny' | indent(99999999999) }}"), "r.toml:2"),
        (running("{{ '%99999999999d' | format(1) }}"), "r.toml:2"),
        (running("{{ [1] | batch(99999999999, 0) }}"), "r.toml:2"),
        (running("{{ [1] | slice(99999999999) }}"), "r.toml:2"),
        (running(&format!("{{{{ {}1{} }}}}", "(".repeat(9999), ")".repeat(9999))), "r.toml:2"),
        (format!("[params]\np0 = 'x'\n{doubling}{}", running("{{ p60 }}")), "r.toml:"),
        (format!("a = {}{}", "[".repeat(9999), "]".repeat(9999)), "r.toml:1"),
        (running("") + "\nexpect = ['(((a{999}){999}){999})']", "bad pattern"),
    ] {
        sandbox.write("r.toml", &recipe);
        let said = sandbox.sh("ulimit -v 1000000; $PIPE plan r.toml 2>&1 || echo exit=$?");
        assert!(
            said.ends_with("exit=2") && said.contains(limit) && said.len() < 9999,
            "{recipe:.200}\n{said:.2000}"
        );
    }
}

proptest! {
    #![proptest_config(crate::sandbox::seeded(25))]

    #[test]
    fn a_sweep_has_each_point_once_in_order(words in prop::collection::btree_set("[a-z]{2,3}[a-z/_ ]x", 1..4), start in 0..5u32, span in 0..9u32, step in 1..4u32) {
        let (words, end) = (Vec::from_iter(words), start + span);
        let sandbox = Sandbox::with_recipe(&format!(
            "[step.r]\nsweep.w = {words:?}\nsweep.n = {{ start = {start}, end = {end}, step = {step} }}
             run = 'echo {{{{ w }}}}={{{{ n }}}}'\n[step.t]\nfrom = 'r'\nextract = '(?<w>.+)=(?<v>.+)'"
        ));
        let ran = sandbox.pipe("run r.toml --format csv").exits(0);
        let numbers = || (start..end).step_by(step as usize).chain([end]);
        let points = words.iter().flat_map(|word| numbers().map(|n| (word.clone(), n.to_string())));
        prop_assert_eq!(Vec::from_iter(ran.column("w").into_iter().zip(ran.column("v"))), Vec::from_iter(points));
    }
}

#[test]
fn every_mistake_in_the_keys_of_steps_is_reported_at_once() {
    let sandbox = Sandbox::with_recipe(
        "step.a = { run = 'true', targets = ['x'], repeat = 'often', timout = '1s' }
         step.b = { clone = 'x', from = 'a', cleanup = 'true' }
         step.c = { run = 'true', make = [], expect = ['('] }
         step.d = { repeat = 2 }
         step.e = { rnu = 'true' }
         step.f = { serve = 'sleep {{ absent }}' }",
    );
    let ran = sandbox.pipe("check r.toml").exits(2);
    let ran = ran.says("a `run` step has no key `targets`").says("it is a key of cmake steps");
    let ran = ran.says("expected a whole number").says("did you mean `timeout`?");
    let ran = ran.says("a `clone` step has no key `from`").says("it is a key of run, serve steps");
    let ran = ran.says("unclosed group").says("step `d` has no verb");
    let ran = ran.says("did you mean `run`?").never_says("step `e` has no verb");
    ran.says("step `f` needs `ready`").says("unknown name `absent`");

    sandbox.write("r.toml", "step.c = { run = 'true', make = [] }");
    sandbox.pipe("check r.toml").exits(2).says("step `c` has two verbs, `run` and `make`");
}

#[test]
fn inherited_sweeps_keep_the_order_in_which_their_steps_are_named() {
    let (run, env) = ("run = 'echo 7 {{ step.x.dir }}'", "env.Y = '{{ step.y.dir }}'");
    for (keys, columns) in [([run, env], "a,b"), ([env, run], "b,a")] {
        let sandbox = Sandbox::with_recipe(&format!(
            "step.x = {{ build = 'true', sweep.a = [1] }}
             step.y = {{ build = 'true', sweep.b = [1] }}
             step.r = {{ {} }}
             step.t = {{ from = 'r', extract = '^(?<v>7) ' }}",
            keys.join(", ")
        ));
        let table = format!("{columns},v,samples,status\n1,1,7,1,ok\n");
        sandbox.pipe("run r.toml --format csv").exits(0).prints(&table);
    }
}
